#include "device/cuda/driver.h"

#include <dlfcn.h>

#include "device/symbols.h"

namespace cutap::device {
namespace {

void* open_driver(int flags) {
  static constinit std::atomic<void*> kept = nullptr;
  void* handle = kept.load(std::memory_order_acquire);
  if (handle != nullptr) return handle;
  // cudart may dlclose the driver while we hold pointers into it.
  handle = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NODELETE | flags);
  if (handle == nullptr) {
    dlerror();
  } else {
    kept.store(handle, std::memory_order_release);
  }
  return handle;
}

}  // namespace

void* loaded_driver() { return open_driver(RTLD_NOLOAD); }

void* load_driver() { return open_driver(0); }

void* find_driver_symbol(const char* name) {
  void* driver = loaded_driver();
  return driver != nullptr ? find_symbol(driver, name) : nullptr;
}

std::string describe(CUresult result) {
  const char* name = nullptr;
  if (CUTAP_DRIVER(cuGetErrorName)(result, &name) != CUDA_SUCCESS || name == nullptr) name = "CUDA error";
  return std::string(name) + " (" + std::to_string(result) + ")";
}

}  // namespace cutap::device
