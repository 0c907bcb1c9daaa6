// Mistakes that a GPU may forgive and that the simulator must not, and the faults that it can be told to
// have.
#include <cupti.h>
#include <dlfcn.h>

#include <cstdlib>
#include <thread>

#include "tests/programs/support/observe.h"

#define CUPTI(name) reinterpret_cast<decltype(&(name))>(dlsym(dlopen("libcupti.so.13", RTLD_NOW), #name))

namespace {

using program::first_value;
using program::observe;

struct Bench {
  Bench() {
    CHECK(program::fill(stream, values, 1, 1));
    CHECK(cuStreamSynchronize(stream));
  }

  void download(CUstream in) const { CHECK(cuMemcpyDtoHAsync(pinned, values, 4, in)); }

  CUcontext context = program::use_device();
  CUstream stream = program::make_stream(), other = program::make_stream();
  CUdeviceptr values = program::device_memory(4);
  float* pinned = static_cast<float*>(program::pinned_memory(4));
};

void count_records(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t valid) {
  uint64_t last_size = 0;
  for (CUpti_Activity* record = nullptr;
       CUPTI(cuptiActivityGetNextRecord)(buffer, valid, &record) == CUPTI_SUCCESS;) {
    const auto& copy = *reinterpret_cast<CUpti_ActivityMemcpy5*>(record);
    program::count(copy.end == 0 ? "zero" : copy.end < copy.start ? "reversed" : "timed");
    if (copy.bytes < last_size) program::note("order", "shuffled");
    last_size = copy.bytes;
  }
  std::free(buffer);
}

}  // namespace

SCENARIO(missing_waits) {
  const Bench b;
  *b.pinned = 0;
  b.download(b.stream);
  observe("read before the copy is synchronised", *b.pinned);
  CHECK(cuStreamSynchronize(b.stream));
  observe("and after", *b.pinned);

  CHECK(program::fill(b.stream, b.values, 1, 2));
  b.download(b.other);
  CHECK(cuCtxSynchronize());
  observe("a consumer that does not wait for its producer", *b.pinned);

  const CUevent event = program::make_event();
  CHECK(program::fill(b.stream, b.values, 1, 3));
  CHECK(cuEventRecord(event, b.stream));
  CHECK(cuStreamWaitEvent(b.other, event, 0));
  b.download(b.other);
  CHECK(cuStreamSynchronize(b.other));
  observe("one that waits", *b.pinned);

  b.download(b.other);
  CHECK(program::fill(b.stream, b.values, 1, 4));
  CHECK(cuCtxSynchronize());
  observe("a producer that does not wait for its consumer", *b.pinned);

  CHECK(cuEventRecord(event, b.stream));
  const CUresult first = cuEventQuery(event);
  observe("two queries", first, cuEventQuery(event));
  observe("new memory is zero", first_value(program::device_memory(4)) == 0);
}

SCENARIO(work_ends_unasked) {
  const Bench b;
  static std::atomic<bool> ran = false;
  CHECK(cuLaunchHostFunc(
      b.stream, [](void*) { ran = true; }, nullptr));
  while (!ran) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

SCENARIO(host_reads_device_memory) {
  const Bench b;
  observe("value", *reinterpret_cast<volatile float*>(b.values));
}

SCENARIO(devices) {
  program::use_device();
  char name[64];
  CHECK(cuDeviceGetName(name, sizeof name, 0));
  program::observe_text("name", name);
  observe("count", program::device_count());
  const Bench first;
  program::use_device(1);
  const CUdeviceptr second = program::device_memory(4);
  CHECK(cuMemcpyDtoD(second, first.values, 4));
  observe("a copy between devices", first_value(second));
  CHECK(program::add(nullptr, first.values, 1, 1));
  OBSERVE("after a kernel touched the other device", cuCtxSynchronize());
}

SCENARIO(allocations) {
  program::use_device();
  CUdeviceptr address = 0;
  const CUresult first = cuMemAlloc(&address, 8), announced = ANNOUNCED(cuMemAlloc(&address, 8));
  const CUresult third = cuMemAlloc(&address, 8);
  observe("results", first, announced, third, cuMemAlloc(&address, 8));
}

// Sixty copies, each longer than the last.
SCENARIO(cupti_faults) {
  const Bench b;
  CUpti_SubscriberHandle subscriber = nullptr;
  program::count("subscribe", CUPTI(cuptiSubscribe)(&subscriber, nullptr, nullptr));
  const auto lend = [](uint8_t** buffer, size_t* size, size_t* most_records) {
    *buffer = static_cast<uint8_t*>(std::malloc(*size = 1 << 16));
    *most_records = 0;
  };
  CUPTI(cuptiActivityRegisterCallbacks)(lend, count_records);
  CUPTI(cuptiActivityEnable)(CUPTI_ACTIVITY_KIND_MEMCPY);
  const CUdeviceptr memory = program::device_memory(128);
  for (size_t bytes = 1; bytes <= 60; ++bytes) CHECK(cuMemcpyDtoDAsync(memory, memory + 64, bytes, b.stream));
  CHECK(cuCtxSynchronize());
  CUPTI(cuptiActivityFlushAll)(0);
  size_t dropped = 0;
  CUPTI(cuptiActivityGetNumDroppedRecords)(nullptr, 0, &dropped);
  program::count("dropped", static_cast<int64_t>(dropped));
}

#undef CUPTI
