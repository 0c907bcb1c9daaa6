// Twins of tests/programs/support/kernels.cu.
#include "simulator/twin.h"

namespace cutap::simulator {
namespace {

void test_fill(Launch& launch, CUdeviceptr values, uint64_t count, float value) {
  for (float& element : launch.memory<float>(values, count)) element = value;
}

void test_add(Launch& launch, CUdeviceptr values, uint64_t count, float amount) {
  for (float& element : launch.memory<float>(values, count)) element += amount;
}

void test_spin(Launch& launch, uint64_t microseconds) { launch.duration_ns += microseconds * 1000; }

void test_noop(Launch&) {}

void test_fault(Launch& launch, CUdeviceptr nowhere) { launch.memory<float>(nowhere, 1)[0] = 1; }

CUSIM_TWIN(test_fill, test_fill);
CUSIM_TWIN(test_add, test_add);
CUSIM_TWIN(test_spin, test_spin);
CUSIM_TWIN(test_noop, test_noop);
CUSIM_TWIN(test_fault, test_fault);

}  // namespace
}  // namespace cutap::simulator
