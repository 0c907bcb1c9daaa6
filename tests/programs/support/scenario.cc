#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string>

#include "tests/programs/support/program.h"

namespace program {
namespace {

struct Account {
  std::map<std::string, void (*)()> scenarios;
  std::vector<const char*> arguments;
  std::mutex mutex;
  std::map<std::string, int64_t> counts;
  std::map<std::string, std::string> notes;  // values are JSON already
};

// Never destroyed: some scenarios exit while other threads still count.
Account& account() {
  static auto* instance = new Account;
  return *instance;
}

std::string json_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\' || static_cast<unsigned char>(c) < 0x20) {
      char escape[8];
      std::snprintf(escape, sizeof escape, "\\u%04x", c);
      quoted += escape;
    } else {
      quoted += c;
    }
  }
  return quoted + '"';
}

void set_note(std::string_view name, std::string json) {
  const std::lock_guard lock(account().mutex);
  account().notes[std::string(name)] = std::move(json);
}

}  // namespace

bool add_scenario(const char* name, void (*run)()) { return account().scenarios.emplace(name, run).second; }

int run_scenario(int argc, char** argv) {
  const auto found = account().scenarios.find(argc > 1 ? argv[1] : "");
  if (found == account().scenarios.end()) {
    std::fprintf(stderr, "usage: %s SCENARIO [ARGUMENT...]\n", argv[0]);
    for (const auto& [name, run] : account().scenarios) std::printf("%s\n", name.c_str());
    return 2;
  }
  account().arguments.assign(argv + 2, argv + argc);
  found->second();
  print_counts();
  return 0;
}

const char* argument(size_t index, const char* otherwise) {
  return index < account().arguments.size() ? account().arguments[index] : otherwise;
}

int64_t integer_argument(size_t index, int64_t otherwise) {
  const char* text = argument(index, nullptr);
  return text ? std::strtoll(text, nullptr, 10) : otherwise;
}

void count(std::string_view name, int64_t amount) {
  const std::lock_guard lock(account().mutex);
  account().counts[std::string(name)] += amount;
}

void note(std::string_view name, std::string_view text) { set_note(name, json_string(text)); }

void note_number(std::string_view name, double value) {
  char text[32];
  std::snprintf(text, sizeof text, "%.17g", value);
  set_note(name, std::isfinite(value) ? text : "null");
}

void print_counts() {
  const std::lock_guard lock(account().mutex);
  std::map<std::string, std::string> members = account().notes;
  for (const auto& [name, value] : account().counts) members[name] = std::to_string(value);
  std::string line;
  for (const auto& [name, json] : members)
    line += (line.empty() ? "" : ", ") + json_string(name) + ": " + json;
  std::printf("{%s}\n", line.c_str());
  std::fflush(stdout);
}

}  // namespace program
