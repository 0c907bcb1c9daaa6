// The three routes into the driver: exported symbols, dlsym and cuGetProcAddress.
#pragma once

#include <cuda.h>

#include <atomic>
#include <functional>

namespace cutap::agent {

// Finds the function that our export of `symbol` hides, and stores it. Null if there is none.
void* bind_export(const char* symbol, std::atomic<void*>& real) noexcept;
// What such an export returns.
CUresult missing_function_error() noexcept;

// Whether a dlsym of this name is ours to answer.
bool is_hooked_symbol(const char* symbol) noexcept;
// What a dlsym that found `real` should give: a wrapper, or `real` itself.
void* wrap_symbol(const char* symbol, void* real) noexcept;

// The same for a successful cuGetProcAddress. `find_version` asks the driver for another version of it.
void* wrap_lookup(const char* name, int version, cuuint64_t flags, void* real,
                  const std::function<void*(int)>& find_version) noexcept;

template <class... Status>
CUresult look_up(CUresult (*real)(const char*, void**, int, cuuint64_t, Status...), const char* name,
                 void** function, int version, cuuint64_t flags, Status... status) {
  const CUresult result = real(name, function, version, flags, status...);
  if (result != CUDA_SUCCESS || name == nullptr || function == nullptr || *function == nullptr) return result;
  const auto find_version = [&](int other) {
    void* found = nullptr;
    return real(name, &found, other, flags, Status{}...) == CUDA_SUCCESS ? found : nullptr;
  };
  *function = wrap_lookup(name, version, flags, *function, std::ref(find_version));
  return result;
}

// Told of each dlsym of a Python extension module's PyInit_* function, before the look-up and outside the
// loader's lock.
void on_python_module_lookup(void* handle, const char* symbol) noexcept;

// What a dlsym of a name that starts with "cupti", and that found `real`, should give.
void* cupti_replacement(const char* name, void* real) noexcept;

}  // namespace cutap::agent
