// Their host twins are in simulator/twins/tests.cc.
#include <cstdint>

namespace {

__device__ uint64_t first_index() { return uint64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ uint64_t thread_count() { return uint64_t{gridDim.x} * blockDim.x; }

__device__ uint64_t nanoseconds() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

}  // namespace

extern "C" __global__ void test_fill(float* values, uint64_t count, float value) {
  for (uint64_t i = first_index(); i < count; i += thread_count()) values[i] = value;
}

extern "C" __global__ void test_add(float* values, uint64_t count, float amount) {
  for (uint64_t i = first_index(); i < count; i += thread_count()) values[i] += amount;
}

extern "C" __global__ void test_spin(uint64_t microseconds) {
  const uint64_t end = nanoseconds() + microseconds * 1000;
  while (nanoseconds() < end) {
  }
}

extern "C" __global__ void test_noop() {}

extern "C" __global__ void test_fault(float* nowhere) { *nowhere = 1; }
