// Links: cutap_agent
// The contract of a device, which "cpu", "cuda:0" and "toy:1" all keep.
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <cstring>

#include "tests/programs/taps_contract.h"

using program::AnyDevice;

namespace {

void is_in_the_registry(const AnyDevice& device) {
  const std::string kind = device.name.substr(0, device.name.find(':'));
  const int32_t count = cutap_device_count(kind.c_str());
  REQUIRE(count > device.properties.device_index);
  cutap_device* opened = nullptr;
  cutap::check(cutap_device_open(device.name.c_str(), &opened));
  REQUIRE(opened == device.handle);
  cutap::check(cutap_device_open(kind.c_str(), &opened));

  REQUIRE_EQ(cutap_device_open((kind + ":" + std::to_string(count)).c_str(), &opened), CUTAP_UNAVAILABLE);
  REQUIRE_ERROR("the last is " + kind + ":" + std::to_string(count - 1));
  for (const char* index : {":", ":-1", ":0x", ": 0", ":99999999999"}) {
    REQUIRE_EQ(cutap_device_open((kind + index).c_str(), &opened), CUTAP_UNAVAILABLE);
    REQUIRE_ERROR("is not a device name");
  }
  REQUIRE_EQ(cutap_device_open("gpu", &opened), CUTAP_UNAVAILABLE);
  REQUIRE_ERROR("the kinds are cpu, cuda, toy");
  REQUIRE_EQ(cutap_device_count("gpu"), 0);
}

void has_properties_that_outlive_a_fork(const AnyDevice& device) {
  cutap_device_properties here = {.size = sizeof here};
  float* in_use = device.filled(1024, 0);
  cutap::check(cutap_device_get_properties(device.name.c_str(), &here));
  cutap_device_free(device.handle, in_use);
  REQUIRE(here.name[0] != '\0' && here.memory_used_bytes > 0 && here.memory_used_bytes <= here.memory_bytes);
  if (here.device_type == CUTAP_CUDA) REQUIRE(here.major >= 5 && here.supports_bf16 == (here.major >= 8));
#ifndef __SANITIZE_THREAD__  // It forbids the threads that the child's agent starts.
  const pid_t child = fork();
  if (child == 0) {
    cutap_device_properties there = {.size = sizeof there};
    const bool same = cutap_device_get_properties(device.name.c_str(), &there) == CUTAP_OK &&
                      std::strcmp(there.name, here.name) == 0 && there.major == here.major &&
                      there.supports_bf16 == here.supports_bf16 && there.memory_bytes == here.memory_bytes &&
                      there.memory_used_bytes > 0;
    cutap_shutdown();
    _exit(same ? 0 : 1);
  }
  int status = -1;
  REQUIRE_EQ(waitpid(child, &status, 0), child);
  REQUIRE_EQ(status, 0);
#endif
}

// What is current on this thread, as the device's own runtime tells it.
uintptr_t current_of(const AnyDevice& device) {
  CUcontext context = nullptr;
  if (device.properties.device_type == CUTAP_CUDA) CHECK(cuCtxGetCurrent(&context));
  return reinterpret_cast<uintptr_t>(context) + toy::current;
}

void restores_the_current_device(const AnyDevice& device) {
  REQUIRE_EQ(current_of(device), 0);
  uint64_t outer = 0;
  uint64_t inner = 0;
  cutap::check(cutap_device_enter(device.handle, &outer));
  const uintptr_t entered = current_of(device);
  REQUIRE((entered == 0) == (device.name == "cpu"));
  cutap::check(cutap_device_enter(device.handle, &inner));
  cutap_device_leave(device.handle, inner);
  REQUIRE_EQ(current_of(device), entered);
  cutap_device_leave(device.handle, outer);
  REQUIRE_EQ(current_of(device), 0);
}

void orders_streams_by_events(const AnyDevice& device) {
  constexpr size_t count = 1 << 16;
  float* source = device.filled(count, 7);
  float* middle = device.filled(count, 0);
  cutap_stream other = device.make_stream();
  cutap_event start = device.record(device.stream);
  device.copy(middle, source, count, device.stream);
  cutap_event copied = device.record(device.stream);
  cutap::check(cutap_stream_wait(device.handle, other, copied));
  std::vector<float> host(count);
  cutap::check(
      cutap_device_copy(device.handle, host.data(), middle, count * sizeof(float), CUTAP_TO_HOST, other));
  device.synchronize(other);
  REQUIRE(host == std::vector<float>(count, 7));

  int32_t done = 0;
  double seconds = -1;
  cutap::check(cutap_event_query(device.handle, copied, &done));
  cutap::check(cutap_event_elapsed(device.handle, start, copied, &seconds));
  REQUIRE(done == 1 && seconds > 0 && seconds < 60);

  cutap_event unrecorded = nullptr;
  cutap::check(cutap_event_create(device.handle, &unrecorded));
  cutap::check(cutap_event_synchronize(device.handle, unrecorded));
  REQUIRE_EQ(cutap_event_elapsed(device.handle, start, unrecorded, &seconds), CUTAP_DEVICE_ERROR);
  for (cutap_event event : {start, copied, unrecorded}) cutap_event_destroy(device.handle, event);
  cutap_stream_destroy(device.handle, other);
  for (float* memory : {source, middle}) cutap_device_free(device.handle, memory);
}

void measures_health(const AnyDevice& device) {
  const cutap::Tap tap("contract");
  tap.observe(device.floats(device.upload<float>({3, -4, 0, 5}), 4), device.stream);
  tap.observe(device.floats(device.upload<float>({NAN, -12, INFINITY, 4, NAN, 2}), 6), device.stream);
  REQUIRE(cutap::flush_taps(program::patience));
  const cutap_tap_health health = tap.health();
  REQUIRE(health.steps == 2 && health.measured == 2 && health.nonfinite == 3);
  REQUIRE_EQ(health.first_nonfinite_step, 1);
  REQUIRE(health.latest.elements == 6 && health.latest.nans == 2 && health.latest.infinities == 1);
  REQUIRE(health.latest.min == -12 && health.latest.max == 4 && health.latest.mean == -2);
  REQUIRE(std::fabs(health.latest.rms - std::sqrt(164.0 / 3)) < 1e-6);
}

// Replays what `work` sends to the device's stream.
template <class Work>
std::function<void(cutap_stream)> graph_of(const AnyDevice& device, Work work) {
  if (device.properties.device_type == CUTAP_CUDA) {
    program::use_device();
    CUgraphExec exec = program::instantiate(program::capture(static_cast<CUstream>(device.stream), work));
    return [exec](cutap_stream stream) { CHECK(cuGraphLaunch(exec, static_cast<CUstream>(stream))); };
  }
  const std::shared_ptr<toy::Graph> graph(new toy::Graph, [](toy::Graph* gone) {
    cutap_backend_report(CUTAP_GRAPH_DESTROYED, gone, nullptr);
    delete gone;
  });
  toy::begin_capture(device.stream, *graph);
  work();
  cutap::check(toy::end_capture(device.stream));
  return [graph](cutap_stream stream) { cutap::check(toy::replay(*graph, stream)); };
}

}  // namespace

SCENARIO(device) {
  const AnyDevice device;
  is_in_the_registry(device);
  has_properties_that_outlive_a_fork(device);
  restores_the_current_device(device);
  orders_streams_by_events(device);
  measures_health(device);
  REQUIRE_EQ(current_of(device), 0);
}

// The graph moves each of five rows up by one, so the first holds another value at each replay.
SCENARIO(replays) {
  constexpr size_t count = 256;
  const AnyDevice device;
  std::vector<float*> rows;
  for (int row = 0; row < 5; ++row) rows.push_back(device.filled(count, static_cast<float>(row)));
  const cutap::ActivationBuffer buffer(device.name, program::roomy);
  const cutap::Tap tap("replayed", {.buffer = buffer.get()});
  const auto replay = graph_of(device, [&] {
    REQUIRE_EQ(tap.observe(device.floats(rows[0], count), device.stream), cutap::Captured::in_graph);
    for (size_t row = 1; row < rows.size(); ++row)
      device.copy(rows[row - 1], rows[row], count, device.stream);
  });
  const cutap_stream streams[] = {device.stream, device.make_stream()};
  for (int step = 0; step < 5; ++step) replay(streams[step % 2]);
  for (int step = 0; step < 5; ++step) REQUIRE_EQ(NEXT_PACKET(buffer, step)->step, step);
  REQUIRE(cutap::flush_taps(program::patience));
  REQUIRE_EQ(tap.health().latest.mean, 4);
}

SCENARIO(registration) {
  cutap_backend backend = toy::backend();
  backend.record = nullptr;
  REQUIRE_EQ(cutap_backend_register(&backend), CUTAP_INVALID_ARGUMENT);
  REQUIRE_ERROR("cutap_backend.record is NULL");
  backend = toy::backend();
  for (const char* kind : {"cuda", "", "a:b"}) {
    backend.kind = kind;
    REQUIRE_EQ(cutap_backend_register(&backend), CUTAP_INVALID_ARGUMENT);
  }

  // As a backend from before the last two functions existed.
  backend.kind = "toy";
  backend.size = offsetof(cutap_backend, statistics);
  cutap::check(cutap_backend_register(&backend));
  REQUIRE_EQ(cutap_backend_register(&backend), CUTAP_INVALID_ARGUMENT);
  REQUIRE_ERROR("already registered");
  const cutap::ActivationBuffer buffer("toy", program::roomy);
  const float value = 5;
  cutap::Tap("raw", {.buffer = buffer.get()})
      .observe(cutap::Tensor(&value, cutap::float32, {}).on(toy::device_type));
  NEXT_PACKET(buffer, 5);
}
