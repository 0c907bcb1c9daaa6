// Our dlsym. RTLD_NEXT and RTLD_DEFAULT are relative to the caller, whom the C library finds by the return
// address. So ours is a stub that asks pick_dlsym() for a function and jumps to it, leaving no frame.
#include <dlfcn.h>

#include <cstring>

#include "agent/routes.h"
#include "device/cuda/driver.h"
#include "device/cupti/library.h"
#include "device/symbols.h"

// Sanitizers call dlsym while they start, before instrumented code, or their own strncmp, can run.
#define CUTAP_UNINSTRUMENTED __attribute__((no_sanitize("address", "thread", "undefined")))

namespace cutap::agent {
namespace {

CUTAP_UNINSTRUMENTED bool has_prefix(const char* text, const char* prefix) {
  while (*prefix != '\0' && *text == *prefix) ++text, ++prefix;
  return *prefix == '\0';
}

// A look-up that fails as the C library's does, with dlerror() set. It must not end in a tail call: "next"
// would then mean next after the program, which is us.
void* absent_symbol(void* /*handle*/, const char* symbol) {
  device::real_dlsym()(RTLD_NEXT, symbol);
  return nullptr;
}

// Programs probe for a function to learn whether their driver has it. Our export must not say yes for it.
bool only_we_have(void* handle, const char* symbol) {
  return device::is_own_address(device::find_symbol(handle, symbol)) &&
         device::find_symbol(RTLD_NEXT, symbol) == nullptr && device::loaded_driver() != nullptr &&
         device::find_driver_symbol(symbol) == nullptr;
}

// Likewise for CUPTI, whose library the caller may hold privately.
bool only_we_have_cupti(void* handle, const char* symbol) noexcept {
  try {
    return device::is_own_address(device::find_symbol(handle, symbol)) &&
           device::cupti::loaded_library_path().empty();
  } catch (const std::exception&) {
    return false;
  }
}

void* driver_symbol(void* handle, const char* symbol) {
  void* real = device::real_dlsym()(handle, symbol);
  return real != nullptr ? wrap_symbol(symbol, real) : nullptr;
}

void* cupti_symbol(void* handle, const char* symbol) {
  void* real = device::real_dlsym()(handle, symbol);
  return real != nullptr ? cupti_replacement(symbol, real) : nullptr;
}

}  // namespace

extern "C" CUTAP_UNINSTRUMENTED __attribute__((used)) device::DlsymFunction pick_dlsym(void* handle,
                                                                                       const char* symbol) {
  // These two find our exports, or a later interposer's real function, by themselves.
  const bool relative = handle == RTLD_NEXT || handle == RTLD_DEFAULT;
  if (symbol == nullptr) return device::real_dlsym();
  if (has_prefix(symbol, "cupti")) {
    if (handle != RTLD_NEXT && only_we_have_cupti(handle, symbol)) return absent_symbol;
    if (!relative) return cupti_symbol;
  } else if (has_prefix(symbol, "cu") && symbol[2] >= 'A' && symbol[2] <= 'Z') {
    if (handle != RTLD_NEXT && is_hooked_symbol(symbol)) {
      if (only_we_have(handle, symbol)) return absent_symbol;
      if (!relative) return driver_symbol;
    }
  } else if (!relative && has_prefix(symbol, "PyInit_")) {
    on_python_module_lookup(handle, symbol);
  }
  return device::real_dlsym();
}

}  // namespace cutap::agent

#if defined(__x86_64__)
asm(R"(
  .pushsection .text
  .p2align 4
  .globl dlsym
  .type dlsym, %function
dlsym:
  .cfi_startproc
  endbr64
  sub $24, %rsp
  .cfi_adjust_cfa_offset 24
  mov %rdi, (%rsp)
  mov %rsi, 8(%rsp)
  call pick_dlsym
  mov (%rsp), %rdi
  mov 8(%rsp), %rsi
  add $24, %rsp
  .cfi_adjust_cfa_offset -24
  jmp *%rax
  .cfi_endproc
  .size dlsym, . - dlsym
  .popsection
)");
#elif defined(__aarch64__)
asm(R"(
  .pushsection .text
  .p2align 4
  .globl dlsym
  .type dlsym, %function
dlsym:
  .cfi_startproc
  hint 34
  stp x29, x30, [sp, -32]!
  .cfi_def_cfa_offset 32
  .cfi_offset 29, -32
  .cfi_offset 30, -24
  mov x29, sp
  stp x0, x1, [sp, 16]
  bl pick_dlsym
  mov x16, x0
  ldp x0, x1, [sp, 16]
  ldp x29, x30, [sp], 32
  .cfi_restore 30
  .cfi_restore 29
  .cfi_def_cfa_offset 0
  br x16
  .cfi_endproc
  .size dlsym, . - dlsym
  .popsection
)");
#else
#error "cutap runs on x86-64 and aarch64"
#endif
