// Copies and memsets. When each returns follows "API synchronization behavior" in the driver API's manual.
#include "simulator/driver/capture.h"
#include "simulator/driver/entry.h"

namespace cutap::simulator {
namespace {

constexpr CUmemorytype kHost = CU_MEMORYTYPE_HOST, kDevice = CU_MEMORYTYPE_DEVICE,
                       kUnified = CU_MEMORYTYPE_UNIFIED;

CUDA_MEMCPY3D linear(CUmemorytype to_type, CUdeviceptr to, CUmemorytype from_type, CUdeviceptr from,
                     size_t bytes) {
  CUDA_MEMCPY3D copy{};
  copy.dstMemoryType = to_type;
  copy.dstHost = pointer_to(copy.dstDevice = to);
  copy.srcMemoryType = from_type;
  copy.srcHost = pointer_to(copy.srcDevice = from);
  copy.WidthInBytes = bytes;
  copy.Height = copy.Depth = 1;
  return copy;
}

// From CUDA_MEMCPY2D or CUDA_MEMCPY3D_PEER.
template <class Description>
CUDA_MEMCPY3D widened(const Description* description) {
  const Description& d = at(description);
  CUDA_MEMCPY3D copy =
      linear(d.dstMemoryType, d.dstMemoryType == kHost ? address_of(d.dstHost) : d.dstDevice, d.srcMemoryType,
             d.srcMemoryType == kHost ? address_of(d.srcHost) : d.srcDevice, d.WidthInBytes);
  std::tie(copy.dstXInBytes, copy.dstY, copy.dstPitch) = std::tie(d.dstXInBytes, d.dstY, d.dstPitch);
  std::tie(copy.srcXInBytes, copy.srcY, copy.srcPitch) = std::tie(d.srcXInBytes, d.srcY, d.srcPitch);
  copy.Height = d.Height;
  if constexpr (std::is_same_v<Description, CUDA_MEMCPY3D_PEER>) {
    std::tie(copy.dstZ, copy.dstHeight, copy.srcZ, copy.srcHeight) =
        std::tie(d.dstZ, d.dstHeight, d.srcZ, d.srcHeight);
    copy.Depth = d.Depth;
  }
  return copy;
}

void finish_in(Stream& stream, const std::vector<std::shared_ptr<Work>>& works) {
  machine().scheduler.finish(works);
  stream.context().usable();
}

void copy_in_stream(const CUDA_MEMCPY3D& description, CUstream handle, bool asynchronous) {
  current_context();
  const auto stream = resolve_stream(handle);
  Region region = make_region(description);
  if (region.extent.bytes() == 0) return;
  if (!asynchronous) forbid_if_capturing(*stream, "a synchronous copy");

  // Pageable bytes pass through the driver's own buffer: a source is read before the call returns, and the
  // transfer itself may still be pending; a destination is written before it returns.
  const bool staged = region.from.memory == Memory::pageable && !region.to.on_host();
  const bool touches_host = region.from.on_host() || region.to.on_host();
  const bool waits = region.to.memory == Memory::pageable || (region.from.on_host() && region.to.on_host()) ||
                     (!asynchronous && touches_host && !staged);
  if (staged && !stream->capture) {
    if (!asynchronous) finish_in(*stream, machine().scheduler.predecessors(*stream->queue));
    stage(region);
  }
  Copy copy{{}, asynchronous};
  copy.regions.push_back(std::move(region));
  const auto work = submit(*stream, std::move(copy));
  if (work && waits) finish_in(*stream, {work});
}

void copy_now(const CUDA_MEMCPY3D& description) { copy_in_stream(description, nullptr, false); }
void copy_async(const CUDA_MEMCPY3D& description, CUstream stream) {
  copy_in_stream(description, stream, true);
}

struct BatchedCopy {
  CUDA_MEMCPY3D description;
  CUmemcpySrcAccessOrder order;
};

void copy_batch(const std::vector<BatchedCopy>& batch, CUstream handle) {
  current_context();
  const auto stream = resolve_stream(handle);
  require(!stream->queue->legacy, "a batch cannot use the legacy stream");
  require(!batch.empty(), "the batch is empty");
  require(!stream->capture, "a batch of copies cannot be captured", CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  const auto route = [](const Region& r) {
    return std::tuple(r.from.memory, r.from.device, r.to.memory, r.to.device);
  };
  std::vector<Copy> copies;
  for (const auto& [description, order] : batch) {
    require(order >= CU_MEMCPY_SRC_ACCESS_ORDER_STREAM && order <= CU_MEMCPY_SRC_ACCESS_ORDER_ANY,
            "a copy has no valid srcAccessOrder");
    Region region = make_region(description);
    require(region.extent.bytes() != 0, "a copy is empty");
    if (order == CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL) stage(region);
    if (copies.empty() || route(copies.back().regions.back()) != route(region)) copies.emplace_back();
    copies.back().regions.push_back(std::move(region));
  }
  for (Copy& copy : copies) submit(*stream, std::move(copy));
}

void copy_linear_batch(const CUdeviceptr* to, const CUdeviceptr* from, const size_t* sizes, size_t count,
                       const CUmemcpyAttributes* attributes, const size_t* first_copies,
                       size_t attribute_count, CUstream stream) {
  require(to && from && sizes && attributes && first_copies && attribute_count != 0 &&
              attribute_count <= count && first_copies[0] == 0,
          "the batch's arrays are not valid");
  std::vector<BatchedCopy> batch;
  for (size_t i = 0, attribute = 0; i < count; ++i) {
    if (attribute + 1 < attribute_count && first_copies[attribute + 1] == i) ++attribute;
    batch.push_back(
        {linear(kUnified, to[i], kUnified, from[i], sizes[i]), attributes[attribute].srcAccessOrder});
  }
  copy_batch(batch, stream);
}

void copy_3d_batch(size_t count, const CUDA_MEMCPY3D_BATCH_OP* operations, CUstream stream) {
  std::vector<BatchedCopy> batch;
  for (size_t i = 0; i < count; ++i) {
    const auto& [from, to, extent, order, flags] = at(operations + i);
    require(from.type == CU_MEMCPY_OPERAND_TYPE_POINTER && to.type == CU_MEMCPY_OPERAND_TYPE_POINTER,
            "the simulator has no CUDA arrays");
    CUDA_MEMCPY3D copy = linear(kUnified, to.op.ptr.ptr, kUnified, from.op.ptr.ptr, extent.width);
    copy.Height = extent.height;
    copy.Depth = extent.depth;
    copy.dstPitch = to.op.ptr.rowLength ? to.op.ptr.rowLength : extent.width;
    copy.dstHeight = to.op.ptr.layerHeight ? to.op.ptr.layerHeight : extent.height;
    copy.srcPitch = from.op.ptr.rowLength ? from.op.ptr.rowLength : extent.width;
    copy.srcHeight = from.op.ptr.layerHeight ? from.op.ptr.layerHeight : extent.height;
    batch.push_back({copy, order});
  }
  copy_batch(batch, stream);
}

void set_in_stream(const CUDA_MEMSET_NODE_PARAMS& parameters, CUstream handle, bool asynchronous) {
  current_context();
  const auto stream = resolve_stream(handle);
  if (parameters.width == 0 || parameters.height == 0) return;
  const Memset set = make_memset(parameters);
  const auto work = submit(*stream, set);
  if (work && !asynchronous && set.to.on_host()) finish_in(*stream, {work});
}

}  // namespace

// Each of these defines the synchronous call and the asynchronous one.
#define CUSIM_COPY(name, version, suffix, description, ...)                              \
  CUSIM_STREAM_API(name, version, suffix, _ptds, __VA_ARGS__) { copy_now(description); } \
  CUSIM_STREAM_API(name##Async, version, suffix, _ptsz, __VA_ARGS__, CUstream stream) {  \
    copy_async(description, stream);                                                     \
  }

#define CUSIM_MEMSET(bits, Element)                                                                      \
  CUSIM_STREAM_API(cuMemsetD##bits, 3020, _v2, _ptds, CUdeviceptr to, Element value, size_t count) {     \
    set_in_stream({to, 0, value, sizeof value, count, 1}, nullptr, false);                               \
  }                                                                                                      \
  CUSIM_STREAM_API(cuMemsetD##bits##Async, 3020, , _ptsz, CUdeviceptr to, Element value, size_t count,   \
                   CUstream stream) {                                                                    \
    set_in_stream({to, 0, value, sizeof value, count, 1}, stream, true);                                 \
  }                                                                                                      \
  CUSIM_STREAM_API(cuMemsetD2D##bits, 3020, _v2, _ptds, CUdeviceptr to, size_t pitch, Element value,     \
                   size_t width, size_t height) {                                                        \
    set_in_stream({to, pitch, value, sizeof value, width, height}, nullptr, false);                      \
  }                                                                                                      \
  CUSIM_STREAM_API(cuMemsetD2D##bits##Async, 3020, , _ptsz, CUdeviceptr to, size_t pitch, Element value, \
                   size_t width, size_t height, CUstream stream) {                                       \
    set_in_stream({to, pitch, value, sizeof value, width, height}, stream, true);                        \
  }

CUSIM_COPY(cuMemcpy, 4000, , linear(kUnified, to, kUnified, from, bytes), CUdeviceptr to, CUdeviceptr from,
           size_t bytes)
CUSIM_COPY(cuMemcpyHtoD, 3020, _v2, linear(kDevice, to, kHost, address_of(from), bytes), CUdeviceptr to,
           const void* from, size_t bytes)
CUSIM_COPY(cuMemcpyDtoH, 3020, _v2, linear(kHost, address_of(to), kDevice, from, bytes), void* to,
           CUdeviceptr from, size_t bytes)
CUSIM_COPY(cuMemcpyDtoD, 3020, _v2, linear(kDevice, to, kDevice, from, bytes), CUdeviceptr to,
           CUdeviceptr from, size_t bytes)
CUSIM_COPY(cuMemcpyPeer, 4000, , linear(kDevice, to, kDevice, from, bytes), CUdeviceptr to, CUcontext,
           CUdeviceptr from, CUcontext, size_t bytes)
CUSIM_COPY(cuMemcpy2D, 3020, _v2, widened(copy), const CUDA_MEMCPY2D* copy)
CUSIM_COPY(cuMemcpy3D, 3020, _v2, at(copy), const CUDA_MEMCPY3D* copy)
CUSIM_COPY(cuMemcpy3DPeer, 4000, , widened(copy), const CUDA_MEMCPY3D_PEER* copy)
CUSIM_MEMSET(8, unsigned char)
CUSIM_MEMSET(16, unsigned short)
CUSIM_MEMSET(32, unsigned)

CUSIM_STREAM_API(cuMemcpy2DUnaligned, 3020, _v2, _ptds, const CUDA_MEMCPY2D* copy) {
  copy_now(widened(copy));
}

CUSIM_STREAM_API(cuMemcpyBatchAsync, 12080, , _ptsz, CUdeviceptr* to, CUdeviceptr* from, size_t* sizes,
                 size_t count, CUmemcpyAttributes* attributes, size_t* first_copies, size_t attribute_count,
                 size_t* failed, CUstream stream) {
  set_if_wanted(failed, SIZE_MAX);
  copy_linear_batch(to, from, sizes, count, attributes, first_copies, attribute_count, stream);
}

CUSIM_STREAM_API(cuMemcpyBatchAsync, 13000, _v2, _ptsz, CUdeviceptr* to, CUdeviceptr* from, size_t* sizes,
                 size_t count, CUmemcpyAttributes* attributes, size_t* first_copies, size_t attribute_count,
                 CUstream stream) {
  copy_linear_batch(to, from, sizes, count, attributes, first_copies, attribute_count, stream);
}

CUSIM_STREAM_API(cuMemcpy3DBatchAsync, 12080, , _ptsz, size_t count, CUDA_MEMCPY3D_BATCH_OP* operations,
                 size_t* failed, unsigned long long, CUstream stream) {
  set_if_wanted(failed, SIZE_MAX);
  copy_3d_batch(count, operations, stream);
}

CUSIM_STREAM_API(cuMemcpy3DBatchAsync, 13000, _v2, _ptsz, size_t count, CUDA_MEMCPY3D_BATCH_OP* operations,
                 unsigned long long, CUstream stream) {
  copy_3d_batch(count, operations, stream);
}

}  // namespace cutap::simulator
