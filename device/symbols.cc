#include "device/symbols.h"

#include <dlfcn.h>

// The linker defines both for each library.
extern "C" const char __ehdr_start[] __attribute__((visibility("hidden")));
extern "C" const char __etext[] __attribute__((visibility("hidden")));

namespace cutap::device {

// Sanitizers call dlsym while they start, before instrumented code can run.
__attribute__((no_sanitize("address", "thread", "undefined"))) DlsymFunction real_dlsym() {
#if defined(__x86_64__)
  constexpr const char* kFirstVersion = "GLIBC_2.2.5";
#else
  constexpr const char* kFirstVersion = "GLIBC_2.17";
#endif
  static void* cached = nullptr;
  void* function = __atomic_load_n(&cached, __ATOMIC_RELAXED);
  if (function == nullptr) {
    function = dlvsym(RTLD_DEFAULT, "dlsym", kFirstVersion);
    __atomic_store_n(&cached, function, __ATOMIC_RELAXED);
  }
  return reinterpret_cast<DlsymFunction>(function);
}

void* find_symbol(void* handle, const char* name) {
  void* symbol = real_dlsym()(handle, name);
  if (symbol == nullptr) dlerror();
  return symbol;
}

bool is_own_address(const void* address) { return address >= __ehdr_start && address < __etext; }

}  // namespace cutap::device
