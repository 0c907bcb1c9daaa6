// The kernels: how threads and blocks combine what threads.h computes.
#include "device/kernels/threads.h"

namespace cutap::kernels {
namespace {

constexpr unsigned warp_threads = 32;
using Word = unsigned long long;  // What CUDA's atomics take.

template <class T>
__device__ __forceinline__ T exchange(T value, unsigned lane_mask) {
  return __shfl_xor_sync(0xffffffff, value, lane_mask);
}

__device__ __forceinline__ void merge_lane(QuickSums& sums, unsigned mask) {
  sums.merge({exchange(sums.sum, mask), exchange(sums.squares, mask), exchange(sums.lowest, mask),
              exchange(sums.highest, mask)});
}

__device__ __forceinline__ void merge_lane(Statistics& sums, unsigned mask) {
  merge(sums, {.nans = exchange(sums.nans, mask),
               .infinities = exchange(sums.infinities, mask),
               .lowest = exchange(sums.lowest, mask),
               .highest = exchange(sums.highest, mask),
               .sum = exchange(sums.sum, mask),
               .squares = exchange(sums.squares, mask),
               .huge_sum = exchange(sums.huge_sum, mask),
               .huge_squares = exchange(sums.huge_squares, mask),
               .tiny_squares = exchange(sums.tiny_squares, mask)});
}

template <class Sums>
__device__ __forceinline__ void merge_warp(Sums& sums) {
  CUTAP_KEEP_ROLLED
  for (unsigned mask = warp_threads / 2; mask > 0; mask /= 2) merge_lane(sums, mask);
}

// The block's total, in its first warp, or with `everywhere` in all of them, each with the same bits.
template <bool everywhere, class Sums>
__device__ __forceinline__ Sums merge_block(Sums sums) {
  alignas(Sums) __shared__ std::byte storage[warp_threads * sizeof(Sums)];
  Sums* warps = reinterpret_cast<Sums*>(storage);
  const unsigned lane = threadIdx.x % warp_threads;
  merge_warp(sums);
  if (lane == 0) warps[threadIdx.x / warp_threads] = sums;
  __syncthreads();
  if (everywhere || threadIdx.x < warp_threads) {
    sums = lane < blockDim.x / warp_threads ? warps[lane] : Sums{};
    merge_warp(sums);
  }
  return sums;
}

template <DType dtype>
__device__ __forceinline__ void small_statistics(const SmallStatisticsParameters& job) {
  const QuickSums sums = merge_block<true>(small_thread_quickly<dtype>(job, threadIdx.x, blockDim.x));
  const uint64_t elements = job.bytes / sizeof(Storage<dtype>);
  if (__builtin_expect(sums.trusted(), 1)) {
    if (threadIdx.x == 0) {
      *job.result = {.elements = elements,
                     .lowest = sums.lowest,
                     .highest = sums.highest,
                     .sum = sums.sum,
                     .squares = sums.squares};
    }
    return;
  }
  Statistics totals = merge_block<false>(small_thread_exactly<dtype>(job, threadIdx.x, blockDim.x));
  totals.elements = elements;
  if (threadIdx.x == 0) *job.result = totals;
}

// Doubles order as signed integers when positive, and in reverse as unsigned ones when negative.
__device__ void atomic_lower(double* target, double value) {
  const long long bits = __double_as_longlong(value);
  if (bits >= 0) {
    atomicMin(reinterpret_cast<long long*>(target), bits);
  } else {
    atomicMax(reinterpret_cast<Word*>(target), static_cast<Word>(bits));
  }
}

__device__ void atomic_raise(double* target, double value) {
  const long long bits = __double_as_longlong(value);
  if (bits >= 0) {
    atomicMax(reinterpret_cast<long long*>(target), bits);
  } else {
    atomicMin(reinterpret_cast<Word*>(target), static_cast<Word>(bits));
  }
}

__device__ void merge_atomically(Statistics* result, const Statistics& totals) {
  if (totals.nans != 0) atomicAdd(reinterpret_cast<Word*>(&result->nans), Word{totals.nans});
  if (totals.infinities != 0)
    atomicAdd(reinterpret_cast<Word*>(&result->infinities), Word{totals.infinities});
  atomic_lower(&result->lowest, totals.lowest);
  atomic_raise(&result->highest, totals.highest);
  atomicAdd(&result->sum, totals.sum);
  atomicAdd(&result->squares, totals.squares);
  if (totals.huge_sum != 0) atomicAdd(&result->huge_sum, totals.huge_sum);
  if (totals.huge_squares != 0) atomicAdd(&result->huge_squares, totals.huge_squares);
  if (totals.tiny_squares != 0) atomicAdd(&result->tiny_squares, totals.tiny_squares);
}

// The blocks meet in the result itself, so a launch needs no memset before it and no scratch memory, which
// launches on other streams would have to be kept from. `rendezvous` goes through:
//   anything else   no block has finished; the first to swap the tag in stores its totals over the old
//   contents tag             that block is storing; it is running, so waiting for it cannot deadlock tag + n
//   n blocks have merged theirs; the last clears the word for a graph's next replay
__device__ void publish(Statistics* result, Statistics totals, Word tag) {
  Word* rendezvous = reinterpret_cast<Word*>(&result->rendezvous);
  for (;;) {
    const Word seen = *static_cast<volatile Word*>(rendezvous);
    if (seen == tag) continue;
    if (seen >> 16 == tag >> 16) break;
    if (atomicCAS(rendezvous, seen, tag) == seen) {
      totals.rendezvous = tag;
      *result = totals;
      __threadfence();
      atomicExch(rendezvous, tag + 1);
      return;
    }
  }
  __threadfence();
  merge_atomically(result, totals);
  if (atomicAdd(rendezvous, Word{1}) + 1 == tag + gridDim.x) atomicExch(rendezvous, Word{0});
}

}  // namespace

#define CUTAP_SMALL_STATISTICS(name)                                       \
  extern "C" __global__ void __launch_bounds__(max_small_threads)          \
      cutap_small_statistics_##name(const SmallStatisticsParameters job) { \
    small_statistics<DType::name>(job);                                    \
  }
CUTAP_SMALL_STATISTICS(float32)
CUTAP_SMALL_STATISTICS(float16)
CUTAP_SMALL_STATISTICS(bfloat16)

extern "C" __global__ void __launch_bounds__(max_threads, 2)
    cutap_statistics(const __grid_constant__ StatisticsParameters job) {
  Statistics totals = merge_block<false>(
      statistics_thread(job, blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x));
  if (threadIdx.x != 0) return;
  totals.elements = job.elements;
  if (gridDim.x == 1) {
    *job.result = totals;
  } else {
    publish(job.result, totals, job.launch_tag);
  }
}

extern "C" __global__ void __launch_bounds__(max_threads)
    cutap_gather(const __grid_constant__ GatherParameters job) {
  gather_thread(job, blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x);
}

}  // namespace cutap::kernels
