// The test kernels of kernels.cu. Each launcher makes exactly one cuLaunchKernel and returns its result.
#pragma once

#include <cuda.h>

#include <cstdint>

namespace program {

// Tells the simulator, if it is there, that this call is the program's own (cusim_announce).
void announce(const char* call);

// The fatbin, for programs that load it themselves.
const void* kernel_image();
// Loads the kernels into the current context. Call it in a context of your own, and again after a reset.
void load_kernels();
// The same, unless this context has had them before. use_device() calls it.
void load_kernels_once();
// "test_fill", "test_add", "test_spin", "test_noop" or "test_fault", in the current context.
CUfunction kernel(const char* name);

// These are static so that each program's choice of default stream (legacy or per-thread) applies.

// values[i] = value, over `count` floats.
static inline CUresult fill(CUstream stream, CUdeviceptr values, uint64_t count, float value) {
  void* parameters[] = {&values, &count, &value};
  announce("cuLaunchKernel");
  return cuLaunchKernel(kernel("test_fill"), 32, 1, 1, 256, 1, 1, 0, stream, parameters, nullptr);
}

// values[i] += amount, over `count` floats.
static inline CUresult add(CUstream stream, CUdeviceptr values, uint64_t count, float amount) {
  void* parameters[] = {&values, &count, &amount};
  announce("cuLaunchKernel");
  return cuLaunchKernel(kernel("test_add"), 32, 1, 1, 256, 1, 1, 0, stream, parameters, nullptr);
}

static inline CUresult spin(CUstream stream, uint64_t microseconds) {
  void* parameters[] = {&microseconds};
  announce("cuLaunchKernel");
  return cuLaunchKernel(kernel("test_spin"), 1, 1, 1, 1, 1, 1, 0, stream, parameters, nullptr);
}

static inline CUresult noop(CUstream stream) {
  announce("cuLaunchKernel");
  return cuLaunchKernel(kernel("test_noop"), 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr);
}

// Writes to an unmapped address: once it has run, the context has the sticky CUDA_ERROR_ILLEGAL_ADDRESS.
static inline CUresult fault(CUstream stream) {
  CUdeviceptr nowhere = 16;
  void* parameters[] = {&nowhere};
  announce("cuLaunchKernel");
  return cuLaunchKernel(kernel("test_fault"), 1, 1, 1, 1, 1, 1, 0, stream, parameters, nullptr);
}

}  // namespace program
