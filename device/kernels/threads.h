// Each kernel's parameters, and what one of its threads does before the threads combine their results. This
// part needs nothing of a GPU, so the host can run it too.
#pragma once

#include "device/kernels/arithmetic.h"
#include "device/kernels/layout.h"

namespace cutap::kernels {

inline constexpr unsigned max_threads = 512;
inline constexpr unsigned max_small_threads = 1024;
inline constexpr unsigned loads_in_flight = 4;
inline constexpr uint32_t vector_bytes = 16;

// These get the unrolled loop and the small kernels, which for every dtype would treble the module.
CUTAP_HOST_DEVICE constexpr bool usual_activation(DType dtype) {
  return dtype == DType::float32 || dtype == DType::float16 || dtype == DType::bfloat16;
}

struct alignas(vector_bytes) Vector {
  uint32_t words[4];
};

CUTAP_HOST_DEVICE Vector load_vector(const std::byte* aligned) {
#ifdef __CUDA_ARCH__
  const uint4 loaded = __ldg(reinterpret_cast<const uint4*>(aligned));
  return {{loaded.x, loaded.y, loaded.z, loaded.w}};
#else
  Vector loaded;
  memcpy(&loaded, __builtin_assume_aligned(aligned, vector_bytes), sizeof loaded);
  return loaded;
#endif
}

// Adds a vector's elements to QuickSums where they fit a float, and otherwise to Statistics.
template <DType dtype, class Sums>
CUTAP_HOST_DEVICE void add_vector(Sums& sums, const Vector& vector) {
  using Stored = Storage<dtype>;
  CUTAP_UNROLL
  for (uint32_t at = 0; at < vector_bytes; at += sizeof(Stored)) {
    Stored stored;
    if constexpr (sizeof(Stored) < 4) {
      stored = static_cast<Stored>(vector.words[at / 4] >> (at % 4 * 8));
    } else {
      memcpy(&stored, &vector.words[at / 4], sizeof stored);
    }
    if constexpr (fits_float<dtype>) {
      sums.add(decode<dtype>(stored));
    } else {
      add_exactly<dtype>(sums, decode<dtype>(stored));
    }
  }
}

// cutap_small_statistics_<dtype>: one block reads a few aligned vectors. A decode step's taps are like this,
// and their cost is all latency, much of it for fetching instructions, so these kernels are kept short.
struct SmallStatisticsParameters {
  const std::byte* data;
  Statistics* result;
  uint32_t bytes;
};

template <DType dtype>
CUTAP_HOST_DEVICE QuickSums small_thread_quickly(const SmallStatisticsParameters& job, uint32_t thread,
                                                 uint32_t threads) {
  QuickSums sums;
  CUTAP_KEEP_ROLLED
  for (uint32_t at = thread * vector_bytes; at < job.bytes; at += threads * vector_bytes) {
    add_vector<dtype>(sums, load_vector(job.data + at));
  }
  return sums;
}

template <DType dtype>
CUTAP_HOST_DEVICE Statistics small_thread_exactly(const SmallStatisticsParameters& job, uint32_t thread,
                                                  uint32_t threads) {
  Statistics totals;
  for (uint32_t at = thread * vector_bytes; at < job.bytes; at += threads * vector_bytes) {
    add_bytes_exactly<dtype>(totals, job.data + at, vector_bytes);
  }
  return totals;
}

// cutap_statistics: any tensor. Memory's 16-byte boundaries cut each run into windows. A whole window is one
// load; those at a run's ends are read by the element, so no byte outside the tensor is touched.
struct StatisticsParameters {
  Statistics* result;
  uint64_t elements;
  uint64_t launch_tag;  // Unlike anything that `result` may have held before. Its low 16 bits are zero.
  uint64_t windows;
  uint64_t windows_per_run;
  // Windows [first_plain, first_plain + plain) are whole and adjacent from `plain_data`: no division needed.
  uint64_t first_plain;
  uint64_t plain;
  const std::byte* plain_data;
  DType dtype;
  Layout layout;
};

// How far before a run its first window starts. Boundaries would cut misaligned elements in two, so such a
// run's windows start with the run, and none of them is aligned.
CUTAP_HOST_DEVICE uint32_t window_skew(const std::byte* run, DType dtype) {
  const auto skew = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(run) % vector_bytes);
  return (skew & (element_bytes(dtype) - 1)) == 0 ? skew : 0;
}

struct Window {
  const std::byte* data;
  uint32_t bytes;
};

CUTAP_OUT_OF_LINE Window window_at(const StatisticsParameters& job, uint64_t index) {
  const uint64_t start = divide(index, job.windows_per_run) * vector_bytes;
  const std::byte* run = run_address(job.layout, index);
  const uint32_t skew = window_skew(run, job.dtype);
  const uint64_t begin = start > skew ? start - skew : 0;
  const uint64_t end = start + vector_bytes - skew;
  const uint64_t run_bytes = job.layout.run_bytes;
  if (begin >= run_bytes) return {run, 0};
  return {run + begin, static_cast<uint32_t>((end < run_bytes ? end : run_bytes) - begin)};
}

// A thread's sums so far. The trusted ones keep their extremes in float, since many GPUs are slow in double.
struct ThreadSums {
  Statistics totals;
  float lowest = float_infinity;
  float highest = -float_infinity;

  // False if nothing was added, and the elements must be added exactly. A vector that is not `wanted` is
  // still summed: skipping it would let the compiler put off its load, and wait for one load at a time.
  template <DType dtype>
  CUTAP_HOST_DEVICE bool add(const Vector& vector, [[maybe_unused]] bool wanted = true) {
    if constexpr (fits_float<dtype>) {
      QuickSums sums;
      add_vector<dtype>(sums, vector);
      if (!sums.trusted() || !wanted) return false;
      totals.sum += sums.sum;
      totals.squares += sums.squares;
      lowest = lesser(lowest, sums.lowest);
      highest = greater(highest, sums.highest);
    } else {
      add_vector<dtype>(totals, vector);
    }
    return true;
  }
};

// Adds those of a thread's next windows that are plain, loading them all before using any. Returns a bit for
// each that it added.
template <DType dtype>
CUTAP_HOST_DEVICE uint32_t add_plain_windows(ThreadSums& sums, const StatisticsParameters& job,
                                             uint64_t first, uint64_t step) {
  const uint64_t plain = first - job.first_plain;
  if (plain >= job.plain) return 0;
  Vector vectors[loads_in_flight];
  CUTAP_UNROLL
  for (uint32_t k = 0; k < loads_in_flight; ++k) {
    const uint64_t index = plain + k * step;
    vectors[k] = load_vector(job.plain_data + (index < job.plain ? index : plain) * vector_bytes);
  }
  uint32_t added = 0;
  CUTAP_UNROLL
  for (uint32_t k = 0; k < loads_in_flight; ++k) {
    if (sums.add<dtype>(vectors[k], plain + k * step < job.plain)) added |= 1U << k;
  }
  return added;
}

template <DType dtype>
CUTAP_HOST_DEVICE Statistics statistics_thread_of(const StatisticsParameters& job, uint32_t thread,
                                                  uint32_t threads) {
  ThreadSums sums;
  const uint64_t step = threads;
  CUTAP_KEEP_ROLLED
  for (uint64_t first = thread; first < job.windows; first += loads_in_flight * step) {
    uint32_t added = 0;
    if constexpr (usual_activation(dtype)) added = add_plain_windows<dtype>(sums, job, first, step);
    if (added == (1U << loads_in_flight) - 1) continue;

    CUTAP_KEEP_ROLLED
    for (uint32_t k = 0; k < loads_in_flight && first + k * step < job.windows; ++k) {
      if ((added >> k & 1) != 0) continue;
      const uint64_t plain = first + k * step - job.first_plain;
      const Window window = plain < job.plain ? Window{job.plain_data + plain * vector_bytes, vector_bytes}
                                              : window_at(job, first + k * step);
      const bool whole =
          window.bytes == vector_bytes && reinterpret_cast<uintptr_t>(window.data) % vector_bytes == 0;
      if (whole && sums.add<dtype>(load_vector(window.data))) continue;
      add_bytes_exactly<dtype>(sums.totals, window.data, window.bytes);
    }
  }
  merge(sums.totals, QuickSums{0, 0, sums.lowest, sums.highest});
  return sums.totals;
}

CUTAP_HOST_DEVICE Statistics statistics_thread(const StatisticsParameters& job, uint32_t thread,
                                               uint32_t threads) {
  switch (job.dtype) {
#define CUTAP_DTYPE(name, storage, code, file_name) \
  case DType::name:                                 \
    return statistics_thread_of<DType::name>(job, thread, threads);
    CUTAP_DTYPES(CUTAP_DTYPE)
#undef CUTAP_DTYPE
  }
  return {};
}

// cutap_gather: copies in the widest unit that divides every address, stride and run.
struct GatherParameters {
  std::byte* destination;
  uint64_t units;
  uint64_t units_per_run;
  uint32_t unit_bytes;
  Layout layout;
};

template <class Unit>
CUTAP_HOST_DEVICE void copy_unit(std::byte* destination, const std::byte* source) {
  *reinterpret_cast<Unit*>(destination) = *reinterpret_cast<const Unit*>(source);
}

CUTAP_HOST_DEVICE void gather_thread(const GatherParameters& job, uint32_t thread, uint32_t threads) {
  CUTAP_KEEP_ROLLED
  for (uint64_t unit = thread; unit < job.units; unit += threads) {
    uint64_t run = unit;
    const uint64_t within = divide(run, job.units_per_run);
    const std::byte* source = run_address(job.layout, run) + within * job.unit_bytes;
    std::byte* destination = job.destination + unit * job.unit_bytes;
    switch (job.unit_bytes) {
      case 16:
        copy_unit<Vector>(destination, source);
        break;
      case 8:
        copy_unit<uint64_t>(destination, source);
        break;
      case 4:
        copy_unit<uint32_t>(destination, source);
        break;
      case 2:
        copy_unit<uint16_t>(destination, source);
        break;
      default:
        copy_unit<uint8_t>(destination, source);
    }
  }
}

}  // namespace cutap::kernels
