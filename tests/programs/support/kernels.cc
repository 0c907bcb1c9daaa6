#include "tests/programs/support/kernels.h"

#include <array>
#include <cstring>
#include <map>
#include <mutex>

#include "tests/programs/support/program.h"

extern "C" const unsigned char test_kernels_fatbin[];

namespace program {
namespace {

constexpr std::array kKernelNames = {"test_fill", "test_add", "test_spin", "test_noop", "test_fault"};

struct LoadedKernels {
  std::mutex mutex;
  std::map<CUcontext, std::array<CUfunction, kKernelNames.size()>> by_context;
};

// Never destroyed: some scenarios exit while other threads still launch.
LoadedKernels& loaded_kernels() {
  static auto* kernels = new LoadedKernels;
  return *kernels;
}

CUcontext current_context() {
  CUcontext context = nullptr;
  CHECK(cuCtxGetCurrent(&context));
  return context;
}

}  // namespace

const void* kernel_image() { return test_kernels_fatbin; }

void load_kernels() {
  CUmodule module = nullptr;
  CHECK(cuModuleLoadData(&module, kernel_image()));
  std::array<CUfunction, kKernelNames.size()> functions{};
  for (size_t i = 0; i < functions.size(); ++i)
    CHECK(cuModuleGetFunction(&functions[i], module, kKernelNames[i]));
  const CUcontext context = current_context();
  const std::lock_guard lock(loaded_kernels().mutex);
  loaded_kernels().by_context[context] = functions;
}

void load_kernels_once() {
  const CUcontext context = current_context();
  {
    const std::lock_guard lock(loaded_kernels().mutex);
    if (loaded_kernels().by_context.contains(context)) return;
  }
  load_kernels();
}

CUfunction kernel(const char* name) {
  size_t index = 0;
  while (index < kKernelNames.size() && std::strcmp(name, kKernelNames[index]) != 0) ++index;
  REQUIRE(index < kKernelNames.size());
  const CUcontext context = current_context();
  const std::lock_guard lock(loaded_kernels().mutex);
  const auto found = loaded_kernels().by_context.find(context);
  const bool use_device_was_called_on_this_thread = found != loaded_kernels().by_context.end();
  REQUIRE(use_device_was_called_on_this_thread);
  return found->second[index];
}

}  // namespace program
