// Kernels and host functions in a stream, occupancy, and tensor maps.
#include <algorithm>

#include "simulator/driver/capture.h"
#include "simulator/driver/entry.h"

namespace cutap::simulator {
namespace {

void launch_kernel(const CUlaunchConfig& c, CUfunction function, void** parameters, void** extra,
                   bool cooperative) {
  const auto stream = resolve_stream(c.hStream);
  RunKernel kernel = make_kernel({function, c.gridDimX, c.gridDimY, c.gridDimZ, c.blockDimX, c.blockDimY,
                                  c.blockDimZ, c.sharedMemBytes, parameters, extra, nullptr, nullptr},
                                 stream->context());
  kernel.cooperative = cooperative;
  submit(*stream, std::move(kernel));
}

struct StreamCallback {
  CUstreamCallback function;
  CUstream stream;
  void* data;
};

int blocks_per_multiprocessor(int threads) {
  require(threads > 0, "a block has no threads");
  return std::min(2048 / threads, 32);
}

// No twin reads a tensor map, so it holds only the address.
void encode_tensor_map(CUtensorMap* map, unsigned rank, unsigned least_rank, const void* address,
                       const cuuint64_t* sizes, const cuuint64_t* strides) {
  current_context();
  require(map && address_of(map) % 64 == 0, "a tensor map is aligned to 64 bytes");
  require(address && address_of(address) % 16 == 0, "a tensor is aligned to 16 bytes");
  require(rank >= least_rank && rank <= 5, "the rank is out of range");
  for (unsigned i = 0; i < rank; ++i) {
    require(at(sizes + i) != 0, "a dimension is empty");
    require(i == 0 || at(strides + i - 1) % 16 == 0, "a stride is a multiple of 16 bytes");
  }
  *map = {};
  map->opaque[0] = address_of(address);
}

}  // namespace

CUSIM_STREAM_API(cuLaunchKernel, 4000, , _ptsz, CUfunction function, unsigned grid_x, unsigned grid_y,
                 unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                 CUstream stream, void** parameters, void** extra) {
  launch_kernel({grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream, nullptr, 0},
                function, parameters, extra, false);
}

CUSIM_STREAM_API(cuLaunchCooperativeKernel, 9000, , _ptsz, CUfunction function, unsigned grid_x,
                 unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z,
                 unsigned shared_bytes, CUstream stream, void** parameters) {
  launch_kernel({grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream, nullptr, 0},
                function, parameters, nullptr, true);
}

CUSIM_STREAM_API(cuLaunchKernelEx, 11060, , _ptsz, const CUlaunchConfig* config, CUfunction function,
                 void** parameters, void** extra) {
  bool cooperative = false;
  for (unsigned i = 0; i < at(config).numAttrs; ++i) {
    const CUlaunchAttribute& attribute = at(config->attrs + i);
    cooperative |= attribute.id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE && attribute.value.cooperative != 0;
  }
  launch_kernel(*config, function, parameters, extra, cooperative);
}

CUSIM_STREAM_API(cuLaunchHostFunc, 10000, , _ptsz, CUstream stream, CUhostFn function, void* data) {
  require(function != nullptr, "the function is null");
  submit(*resolve_stream(stream), CallHost{function, data, nullptr});
}

CUSIM_STREAM_API(cuStreamAddCallback, 5000, , _ptsz, CUstream handle, CUstreamCallback function, void* data,
                 unsigned flags) {
  require(function && flags == 0, "an argument is not valid");
  const auto stream = resolve_stream(handle);
  forbid_if_capturing(*stream, "a stream callback");
  const auto callback = std::make_shared<StreamCallback>(StreamCallback{function, handle, data});
  const auto call = [](void* erased) {
    const auto& self = *static_cast<StreamCallback*>(erased);
    self.function(self.stream, CUDA_SUCCESS, self.data);
  };
  submit(*stream, CallHost{call, callback.get(), callback});
}

CUSIM_API(cuOccupancyMaxActiveBlocksPerMultiprocessor, 6050, , int* blocks, CUfunction, int threads, size_t) {
  at(blocks) = blocks_per_multiprocessor(threads);
}

CUSIM_API(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, 7000, , int* blocks, CUfunction, int threads,
          size_t, unsigned) {
  at(blocks) = blocks_per_multiprocessor(threads);
}

CUSIM_API(cuOccupancyMaxActiveClusters, 11070, , int* clusters, CUfunction, const CUlaunchConfig* config) {
  at(clusters) = blocks_per_multiprocessor(
      static_cast<int>(at(config).blockDimX * config->blockDimY * config->blockDimZ));
}

CUSIM_API(cuTensorMapEncodeTiled, 12000, , CUtensorMap* map, CUtensorMapDataType, cuuint32_t rank,
          void* address, const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
          const cuuint32_t*, CUtensorMapInterleave, CUtensorMapSwizzle, CUtensorMapL2promotion,
          CUtensorMapFloatOOBfill) {
  encode_tensor_map(map, rank, 1, address, sizes, strides);
  for (unsigned i = 0; i < rank; ++i) require(at(box + i) - 1 < 256, "a box has 1 to 256 elements a side");
}

CUSIM_API(cuTensorMapEncodeIm2col, 12000, , CUtensorMap* map, CUtensorMapDataType, cuuint32_t rank,
          void* address, const cuuint64_t* sizes, const cuuint64_t* strides, const int*, const int*,
          cuuint32_t, cuuint32_t, const cuuint32_t*, CUtensorMapInterleave, CUtensorMapSwizzle,
          CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  encode_tensor_map(map, rank, 3, address, sizes, strides);
}

CUSIM_API(cuTensorMapEncodeIm2colWide, 12080, , CUtensorMap* map, CUtensorMapDataType, cuuint32_t rank,
          void* address, const cuuint64_t* sizes, const cuuint64_t* strides, int, int, cuuint32_t, cuuint32_t,
          const cuuint32_t*, CUtensorMapInterleave, CUtensorMapIm2ColWideMode, CUtensorMapSwizzle,
          CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  encode_tensor_map(map, rank, 3, address, sizes, strides);
}

CUSIM_API(cuTensorMapReplaceAddress, 12000, , CUtensorMap* map, void* address) {
  require(address && address_of(address) % 16 == 0, "a tensor is aligned to 16 bytes");
  at(map).opaque[0] = address_of(address);
}

}  // namespace cutap::simulator
