// Defines the driver's entry points. One definition gives the exported symbol, the answer to cuGetProcAddress
// and a check of the signature against NVIDIA's cudaTypedefs.h:
//
//   CUSIM_API(cuMemAlloc, 3020, _v2, CUdeviceptr* address, size_t bytes) { ... }
//             base name   since  symbol's suffix
//
// The body runs with the simulator locked. It succeeds unless it calls refuse() or answer().
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <tuple>
#include <type_traits>

#include "simulator/control.h"
#include "simulator/driver/refusal.h"

namespace cutap::simulator {

enum class Variant { legacy, per_thread, before_init };

struct Entry {
  Entry(const char* base_name, int since, const char* exported, Variant kind, void* function);

  const char* name;
  int version;
  const char* symbol;
  Variant variant;
  void* address;
  const Entry* next;

  static inline const Entry* first = nullptr;
};

CUresult run_call(const Entry& entry, const void* return_address, void (*body)(void*),
                  void* closure) noexcept;

// Ends the call with a result that is no error, and so is not logged.
void answer(CUresult result);

template <class Closure>
CUresult run_call(const Entry& entry, const void* return_address, Closure closure) noexcept {
  return run_call(
      entry, return_address, [](void* erased) { (*static_cast<Closure*>(erased))(); }, &closure);
}

template <class Function>
struct Signature;

template <class... Arguments>
struct Signature<void(Arguments...)> {
  using Public = CUresult (*)(Arguments...);
  template <size_t index>
  using Argument = std::tuple_element_t<index, std::tuple<Arguments...>>;
};

}  // namespace cutap::simulator

// clang-format off
#define CUSIM_EACH_0(M, f)
#define CUSIM_EACH_1(M, f) M(f, 0)
#define CUSIM_EACH_2(M, f) CUSIM_EACH_1(M, f), M(f, 1)
#define CUSIM_EACH_3(M, f) CUSIM_EACH_2(M, f), M(f, 2)
#define CUSIM_EACH_4(M, f) CUSIM_EACH_3(M, f), M(f, 3)
#define CUSIM_EACH_5(M, f) CUSIM_EACH_4(M, f), M(f, 4)
#define CUSIM_EACH_6(M, f) CUSIM_EACH_5(M, f), M(f, 5)
#define CUSIM_EACH_7(M, f) CUSIM_EACH_6(M, f), M(f, 6)
#define CUSIM_EACH_8(M, f) CUSIM_EACH_7(M, f), M(f, 7)
#define CUSIM_EACH_9(M, f) CUSIM_EACH_8(M, f), M(f, 8)
#define CUSIM_EACH_10(M, f) CUSIM_EACH_9(M, f), M(f, 9)
#define CUSIM_EACH_11(M, f) CUSIM_EACH_10(M, f), M(f, 10)
#define CUSIM_EACH_12(M, f) CUSIM_EACH_11(M, f), M(f, 11)
#define CUSIM_EACH_13(M, f) CUSIM_EACH_12(M, f), M(f, 12)
#define CUSIM_EACH_14(M, f) CUSIM_EACH_13(M, f), M(f, 13)
#define CUSIM_EACH_15(M, f) CUSIM_EACH_14(M, f), M(f, 14)
#define CUSIM_EACH_16(M, f) CUSIM_EACH_15(M, f), M(f, 15)
#define CUSIM_17TH(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, chosen, ...) chosen
#define CUSIM_EACH_OF(...) CUSIM_17TH(__VA_ARGS__ __VA_OPT__(,) CUSIM_EACH_16, CUSIM_EACH_15, CUSIM_EACH_14, \
    CUSIM_EACH_13, CUSIM_EACH_12, CUSIM_EACH_11, CUSIM_EACH_10, CUSIM_EACH_9, CUSIM_EACH_8, CUSIM_EACH_7,     \
    CUSIM_EACH_6, CUSIM_EACH_5, CUSIM_EACH_4, CUSIM_EACH_3, CUSIM_EACH_2, CUSIM_EACH_1, CUSIM_EACH_0, )
// clang-format on
#define CUSIM_DECLARE_ARGUMENT(body, index) Signature<decltype(body)>::Argument<index> a##index
#define CUSIM_PASS_ARGUMENT(body, index) a##index

// The symbol is named by an asm label, since cuda.h declares or redefines most of these names.
#define CUSIM_EXPORT_AS(id, body, EACH, name, version, symbol, variant)                       \
  CUSIM_EXPORT CUresult id(EACH(CUSIM_DECLARE_ARGUMENT, body)) __asm__(symbol);               \
  static const Entry id##_entry(name, version, symbol, variant, reinterpret_cast<void*>(id)); \
  CUresult id(EACH(CUSIM_DECLARE_ARGUMENT, body)) {                                           \
    return run_call(id##_entry, __builtin_return_address(0),                                  \
                    [&] { body(EACH(CUSIM_PASS_ARGUMENT, body)); });                          \
  }

#define CUSIM_DECLARE(body, Typedef, ...) \
  static void body(__VA_ARGS__);          \
  static_assert(std::is_same_v<Signature<decltype(body)>::Public, Typedef>);

#define CUSIM_API(name, version, suffix, ...)                                                              \
  CUSIM_DECLARE(name##_##version, PFN_##name##_v##version, __VA_ARGS__)                                    \
  CUSIM_EXPORT_AS(name##_##version##_export, name##_##version, CUSIM_EACH_OF(__VA_ARGS__), #name, version, \
                  #name #suffix, Variant::legacy)                                                          \
  static void name##_##version(__VA_ARGS__)

// One that may be called before cuInit. Its body runs unlocked.
#define CUSIM_EARLY_API(name, version, suffix, ...)                                                        \
  CUSIM_DECLARE(name##_##version, PFN_##name##_v##version, __VA_ARGS__)                                    \
  CUSIM_EXPORT_AS(name##_##version##_export, name##_##version, CUSIM_EACH_OF(__VA_ARGS__), #name, version, \
                  #name #suffix, Variant::before_init)                                                     \
  static void name##_##version(__VA_ARGS__)

// One with a second symbol (`variant` is _ptsz or _ptds) for which stream 0 is the per-thread default stream.
#define CUSIM_STREAM_API(name, version, suffix, variant, ...)                                              \
  CUSIM_DECLARE(name##_##version, PFN_##name##_v##version, __VA_ARGS__)                                    \
  CUSIM_EXPORT_AS(name##_##version##_export, name##_##version, CUSIM_EACH_OF(__VA_ARGS__), #name, version, \
                  #name #suffix, Variant::legacy)                                                          \
  CUSIM_EXPORT_AS(name##_##version##variant, name##_##version, CUSIM_EACH_OF(__VA_ARGS__), #name,          \
                  (version < 7000 ? 7000 : version), #name #suffix #variant, Variant::per_thread)          \
  static void name##_##version(__VA_ARGS__)
