// The plain CUDA that the graph examples share.
#pragma once

#include <cuda.h>

#include <stdexcept>
#include <string>

namespace example {

inline void check(CUresult result) {
  if (result != CUDA_SUCCESS) throw std::runtime_error("CUDA error " + std::to_string(result));
}

inline CUdeviceptr address(const void* data) { return reinterpret_cast<CUdeviceptr>(data); }

// Stand-ins for a model's kernels, on one int.
inline void fill(void* target, int value, CUstream stream) {
  check(cuMemsetD32Async(address(target), value, 1, stream));
}
inline void copy(void* target, const void* source, CUstream stream) {
  check(cuMemcpyDtoDAsync(address(target), address(source), sizeof(int), stream));
}

struct Device {
  Device() {
    CUcontext context = nullptr;
    check(cuInit(0));
    check(cuDevicePrimaryCtxRetain(&context, 0));
    check(cuCtxSetCurrent(context));
    check(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  }

  int read(const void* source) const {
    int value = 0;
    check(cuMemcpyDtoHAsync(&value, address(source), sizeof value, stream));
    check(cuStreamSynchronize(stream));
    return value;
  }

  CUstream stream = nullptr;
};

}  // namespace example
