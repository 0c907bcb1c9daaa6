// kernels.cu itself, on host threads. The simulator's twins leave out how threads and blocks combine.
#include <gmock/gmock.h>
#include <pthread.h>

#include <atomic>
#include <bit>
#include <thread>

#include "tests/programs/health_reference.h"

// NOLINTBEGIN: CUDA chose these names.
#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static

namespace {

constexpr unsigned block_threads = 64;
struct Index {
  unsigned x;
};
thread_local Index threadIdx, blockIdx;
Index gridDim;
constexpr Index blockDim{block_threads};

// Not std::barrier, which spins, and takes minutes on a busy machine.
struct Barrier {
  explicit Barrier(unsigned threads) { pthread_barrier_init(&barrier, nullptr, threads); }
  void wait() { pthread_barrier_wait(&barrier); }
  pthread_barrier_t barrier;
} block_barrier(block_threads), warp_barriers[] = {Barrier(32), Barrier(32)};

void __syncthreads() { block_barrier.wait(); }
void __threadfence() {}  // The atomics beside each are sequentially consistent.
long long __double_as_longlong(double value) { return std::bit_cast<long long>(value); }

template <class T>
T __shfl_xor_sync(unsigned, T value, unsigned lane_mask) {
  static T rounds[2][block_threads];
  thread_local unsigned round = 0;
  T* lanes = rounds[round++ % 2];
  lanes[threadIdx.x] = value;
  warp_barriers[threadIdx.x / 32].wait();
  return lanes[threadIdx.x ^ lane_mask];
}

// Pauses first, so that blocks interleave between any two atomics.
template <class T, class Change>
T atomically(T* target, Change change) {
  std::this_thread::sleep_for(std::chrono::microseconds(1));
  std::atomic_ref word(*target);
  T old = word.load();
  while (!word.compare_exchange_weak(old, change(old))) continue;
  return old;
}
#define ATOMIC(name, result)                                                   \
  template <class T>                                                           \
  T name(T* target, T value) {                                                 \
    return atomically(target, [=]([[maybe_unused]] T old) { return result; }); \
  }
ATOMIC(atomicAdd, old + value)
ATOMIC(atomicMin, std::min(old, value))
ATOMIC(atomicMax, std::max(old, value))
ATOMIC(atomicExch, value)
template <class T>
T atomicCAS(T* target, T expected, T value) {
  return atomically(target, [=](T old) { return old == expected ? value : old; });
}

}  // namespace

#include "device/kernels/kernels.cu"
// NOLINTEND

namespace cutap::kernels {
namespace {

using reference::Bytes;
using reference::Values;

constexpr uint64_t tag = 0x1234'0000;

template <class Work>
void run_threads(unsigned count, Work work) {
  std::vector<std::jthread> threads(count);
  for (unsigned index = 0; index < count; ++index) threads[index] = std::jthread(work, index);
}

// One block at a time, since they share one "shared memory".
template <class Parameters>
void launch(void (*kernel)(Parameters), unsigned blocks, const Parameters& parameters) {
  gridDim = {blocks};
  run_threads(block_threads, [&](unsigned thread) {
    threadIdx = {thread};
    for (blockIdx = {0}; blockIdx.x < blocks; ++blockIdx.x) {
      kernel(parameters);
      __syncthreads();
    }
  });
}

TEST(Blocks, CombineTheirThreadsAndOneAnother) {
  std::mt19937_64 random(4);
  Statistics result{.nans = 7, .lowest = -1e300, .rendezvous = random()};
  for (const reference::Format& format : {reference::formats[0], reference::formats[3]}) {
    for (const Values values : reference::all_values) {
      constexpr uint32_t vectors = 100, bytes = vectors * vector_bytes;
      const Bytes elements = reference::make_elements(format, values, bytes / format.size, random);
      const auto* data = reinterpret_cast<const std::byte*>(elements.data());
      SCOPED_TRACE(std::string(dtype_name(format.dtype)) + " " + std::to_string(static_cast<int>(values)));

      // The third block has nothing to read. The same tag each time is what a graph's replays have.
      launch(cutap_statistics, 3,
             {&result,
              bytes / format.size,
              tag,
              vectors,
              vectors,
              0,
              vectors,
              data,
              format.dtype,
              {data, bytes}});
      EXPECT_EQ(reference::difference(result, format, elements), "");
      if (format.dtype != DType::bfloat16) continue;
      Statistics small{.nans = 7};
      launch(cutap_small_statistics_bfloat16, 1, {data, &small, bytes});
      EXPECT_EQ(reference::difference(small, format, elements), "");
    }
  }
}

TEST(Blocks, ThatFinishTogetherEachCountOnce) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "ThreadSanitizer does not follow CUDA's volatile loads and fences";
#endif
  gridDim = {8};
  Statistics result{.nans = 7, .lowest = -1e300, .rendezvous = 99};
  for (int replay = 0; replay < 20; ++replay) {
    run_threads(gridDim.x, [&](unsigned block) {
      const double value = static_cast<double>(block) - replay;
      publish(&result, {.nans = 1, .lowest = value, .highest = value, .sum = value}, tag);
    });
    ASSERT_THAT((std::vector{static_cast<double>(result.nans), result.lowest, result.highest, result.sum}),
                testing::ElementsAre(8, -replay, 7 - replay, 28 - 8 * replay));
  }
}

}  // namespace
}  // namespace cutap::kernels
