// The hook table at run time, for the routes that hand out function pointers.
#pragma once

#include <array>
#include <atomic>
#include <span>

namespace cutap::agent {

// One row may stand for several real functions: a driver can give each version of a look-up its own, and a
// process can hold a driver and a shim around it. Each gets its own wrapper. The first is the exported one.
inline constexpr size_t kWrappersPerHook = 4;

struct Hook {
  const char* name;
  const char* symbol;
  int since;
  bool per_thread;
  void* (*wrapper)(size_t index);
  std::array<std::atomic<void*>, kWrappersPerHook>* reals;
};

std::span<const Hook> hook_table();

}  // namespace cutap::agent
