#include "simulator/driver/settings.h"

#include <atomic>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "simulator/driver/faults.h"
#include "simulator/tracer.h"

namespace cutap::simulator {
namespace {

class Variable {
 public:
  Variable(const char* name, int64_t otherwise) : name_(name), otherwise_(otherwise) {
    if (!set(std::getenv(name))) reject_variable(name, std::getenv(name));
  }

  bool is(const char* name) const { return std::strcmp(name, name_) == 0; }
  int64_t value() const { return value_; }

  bool set(const char* text) {
    int64_t number = otherwise_;
    if (text && *text && !parse_number(text, number)) return false;
    value_ = number;
    return true;
  }

 private:
  const char* name_;
  int64_t otherwise_;
  std::atomic<int64_t> value_;
};

auto& variables() {
#define CUSIM_SETTING_VARIABLE(id, variable, otherwise) Variable(variable, otherwise),
  static Variable all[] = {CUSIM_SETTINGS(CUSIM_SETTING_VARIABLE)};
#undef CUSIM_SETTING_VARIABLE
  return all;
}

Variable* find_variable(const char* name) {
  for (Variable& variable : variables()) {
    if (variable.is(name)) return &variable;
  }
  return nullptr;
}

}  // namespace

int64_t setting(Setting which) { return variables()[static_cast<size_t>(which)].value(); }

bool parse_number(std::string_view text, int64_t& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() && number >= 0;
}

void reject_variable(const char* name, const char* value) {
  std::fprintf(stderr, "simulator: %s=%s is not valid; simulator/README.md gives its form\n", name, value);
  std::_Exit(2);
}

}  // namespace cutap::simulator

bool cusim_set(const char* name, const char* value) {
  auto* variable = cutap::simulator::find_variable(name);
  return variable ? variable->set(value) : cutap::simulator::set_fault(name, value ? value : "");
}

int64_t cusim_number(const char* variable) { return cutap::simulator::find_variable(variable)->value(); }
