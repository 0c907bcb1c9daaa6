#pragma once

#include <cstdint>

namespace echo {

inline constexpr int kResult = 999;
inline constexpr int kErrno = 77;

struct LastCall {
  void* function;
  int count;
  int errno_on_entry;
  uint64_t arguments[16];
};

}  // namespace echo

extern "C" const echo::LastCall* echo_last_call();
// What the driver itself answers to a look-up.
extern "C" void* echo_real(const char* name, int version, uint64_t flags);
