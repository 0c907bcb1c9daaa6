// A driver that gives every look-up a function of its own, which only remembers how it was called.
#include <array>
#include <cerrno>
#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <utility>

#include "tests/programs/echo_driver.h"

namespace {

using Word = uint64_t;
echo::LastCall last_call;

// It reads sixteen words whatever was passed, so the stack's are not all initialised.
template <int Id>
__attribute__((no_sanitize("address", "thread"))) int echo_function(Word a, Word b, Word c, Word d, Word e,
                                                                    Word f, Word g, Word h, Word i, Word j,
                                                                    Word k, Word l, Word m, Word n, Word o,
                                                                    Word p) {
  last_call = {reinterpret_cast<void*>(echo_function<Id>),
               last_call.count + 1,
               errno,
               {a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p}};
  errno = echo::kErrno;
  return echo::kResult;
}

template <int... Ids>
std::array<void*, sizeof...(Ids)> make_functions(std::integer_sequence<int, Ids...>) {
  return {reinterpret_cast<void*>(echo_function<Ids>)...};
}

int look_up(const char* name, void** function, int version, uint64_t flags, int* status);
int look_up_v1(const char* name, void** function, int version, uint64_t flags) {
  return look_up(name, function, version, flags, nullptr);
}

int look_up(const char* name, void** function, int version, uint64_t flags, int* status) {
  *function = echo_real(name, version, flags);
  if (status != nullptr) *status = *function != nullptr ? 0 : 1;
  return *function != nullptr ? 0 : 500;
}

}  // namespace

extern "C" {

int cuStreamQuery(void*) { return 600; }
int cuMemAlloc(unsigned*, unsigned) { return 0; }
int cuStreamQueryExtra() { return 0; }
int cudnnCreate() { return 0; }
int cuGetProcAddress_v2(const char* name, void** function, int version, uint64_t flags, int* status) {
  return look_up(name, function, version, flags, status);
}

const echo::LastCall* echo_last_call() { return &last_call; }

void* echo_real(const char* name, int version, uint64_t flags) {
  static const auto functions = make_functions(std::make_integer_sequence<int, 600>{});
  static std::map<std::tuple<std::string, int, uint64_t>, size_t> ids;
  const std::string text = name;
  if (text.empty()) return nullptr;
  if (text == "cuGetProcAddress") {
    return version >= 12000 ? reinterpret_cast<void*>(look_up) : reinterpret_cast<void*>(look_up_v1);
  }
  // Not linked with -Bsymbolic, so this address is the agent's export.
  if (text == "cuStreamQuery" && version == 9999) return reinterpret_cast<void*>(cuStreamQuery);
  // As in CUDA 13.1, only this function changed after 13.0.
  if (version > 13000 && text != "cuLaunchHostFunc") version = 13000;
  return functions.at(ids.try_emplace({text, version, flags}, ids.size()).first->second);
}
}
