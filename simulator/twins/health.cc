// Twins of device/kernels/kernels.cu. Every thread of the grid runs the code that it runs on a GPU; only the
// combining of their results, by shuffles and atomics there, is a loop here.
#include <algorithm>

#include "device/kernels/threads.h"
#include "simulator/twin.h"

namespace cutap::simulator {
namespace {

using kernels::DType;
using kernels::Statistics;

template <class T>
T* reach_objects(Launch& launch, const T* device_address, size_t count) {
  return count == 0 ? nullptr : launch.memory<T>(reinterpret_cast<CUdeviceptr>(device_address), count).data();
}

// Faults as a GPU would on an access of `bytes` that is not aligned to its size.
void require_aligned_access(Launch& launch, uint64_t address, uint32_t bytes) {
  if (address % bytes != 0) launch.memory<kernels::Vector>(address, 1);
}

// The same layout over the memory that backs it, which keeps each address's alignment.
kernels::Layout reach_layout(Launch& launch, kernels::Layout layout) {
  int64_t before = 0, after = 0;
  for (int d = 0; d < layout.ndim; ++d) {
    const int64_t reach = layout.strides[d] * static_cast<int64_t>(layout.shape[d] - 1);
    (reach < 0 ? before : after) += std::abs(reach);
  }
  if (layout.run_bytes > 0) {
    const size_t span = static_cast<size_t>(before + after) + layout.run_bytes;
    layout.data = reach_objects(launch, layout.data - before, span) + before;
  }
  return layout;
}

template <DType dtype>
void small_statistics_twin(Launch& launch, kernels::SmallStatisticsParameters job) {
  require_aligned_access(launch, reinterpret_cast<uint64_t>(job.data), kernels::vector_bytes);
  job.data = reach_objects(launch, job.data, job.bytes);
  const unsigned threads = launch.block.x;

  kernels::QuickSums sums;
  for (unsigned thread = 0; thread < threads; ++thread) {
    sums.merge(kernels::small_thread_quickly<dtype>(job, thread, threads));
  }
  Statistics totals{.elements = job.bytes / kernels::element_bytes(dtype)};
  if (sums.trusted()) {
    merge(totals, sums);
  } else {
    for (unsigned thread = 0; thread < threads; ++thread) {
      merge(totals, kernels::small_thread_exactly<dtype>(job, thread, threads));
    }
  }
  *reach_objects(launch, job.result, 1) = totals;
}

void statistics_twin(Launch& launch, kernels::StatisticsParameters job) {
  job.layout = reach_layout(launch, job.layout);
  if (job.plain > 0) {
    require_aligned_access(launch, reinterpret_cast<uint64_t>(job.plain_data), kernels::vector_bytes);
    job.plain_data = reach_objects(launch, job.plain_data, job.plain * kernels::vector_bytes);
  }
  const unsigned threads = launch.grid.x * launch.block.x;
  Statistics totals{.elements = job.elements};
  for (unsigned thread = 0; thread < std::min<uint64_t>(threads, job.windows); ++thread) {
    merge(totals, kernels::statistics_thread(job, thread, threads));
  }
  *reach_objects(launch, job.result, 1) = totals;
}

void gather_twin(Launch& launch, kernels::GatherParameters job) {
  const auto source = reinterpret_cast<uint64_t>(job.layout.data);
  require_aligned_access(launch, source, job.unit_bytes);
  for (int d = 0; d < job.layout.ndim; ++d) {
    require_aligned_access(launch, source + static_cast<uint64_t>(job.layout.strides[d]), job.unit_bytes);
  }
  require_aligned_access(launch, reinterpret_cast<uint64_t>(job.destination), job.unit_bytes);
  job.layout = reach_layout(launch, job.layout);
  job.destination = reach_objects(launch, job.destination, job.units * job.unit_bytes);
  const unsigned threads = launch.grid.x * launch.block.x;
  for (unsigned thread = 0; thread < threads; ++thread) kernels::gather_thread(job, thread, threads);
}

CUSIM_TWIN(cutap_small_statistics_float32, small_statistics_twin<DType::float32>);
CUSIM_TWIN(cutap_small_statistics_float16, small_statistics_twin<DType::float16>);
CUSIM_TWIN(cutap_small_statistics_bfloat16, small_statistics_twin<DType::bfloat16>);
CUSIM_TWIN(cutap_statistics, statistics_twin);
CUSIM_TWIN(cutap_gather, gather_twin);

}  // namespace
}  // namespace cutap::simulator
