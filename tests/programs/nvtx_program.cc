// Does a little of all that cutap shows to an NVTX tool.
// Links: cutap_agent
#include <cutap/activations.h>
#include <cutap/skips.h>
#include <dlfcn.h>

#include <string>
#include <thread>

#include "tests/programs/support/program.h"

namespace {

constexpr int64_t kFloats = 1 << 18;

cutap_tensor tensor_at(CUdeviceptr values) {
  cutap_tensor tensor{};
  tensor.data = reinterpret_cast<void*>(values);
  tensor.device_type = CUTAP_CUDA;
  tensor.ndim = 1;
  tensor.dtype = {CUTAP_FLOAT, 32, 1};
  tensor.shape = &kFloats;
  return tensor;
}

}  // namespace

SCENARIO(everything) {
  const CUcontext context = program::use_device();
  const CUstream stream = program::make_stream(), other = program::make_stream();
  const CUdeviceptr values = program::device_memory(kFloats * 4);
  void* pinned = program::pinned_memory(kFloats * 4);

  const CUgraph graph = program::capture(stream, [&] { CHECK(program::fill(stream, values, kFloats, 1)); });
  const CUgraphExec exec = program::instantiate(graph);
  for (int i = 0; i < 5; ++i) CHECK(cuGraphLaunch(exec, stream));
  for (int i = 0; i < 3; ++i) CHECK(cuMemcpyDtoHAsync(pinned, values, kFloats * 4, stream));

  // Two captures that overlap without nesting. One fails, and the other ends on another thread.
  CUgraph ended = nullptr;
  CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  CHECK(cuStreamBeginCapture(other, CU_STREAM_CAPTURE_MODE_RELAXED));
  CHECK_RESULT(cuStreamSynchronize(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  CHECK_RESULT(cuStreamEndCapture(stream, &ended), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  std::thread([&] {
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuStreamEndCapture(other, &ended));
  }).join();

  cutap_skip skip{};
  skip.size = sizeof skip;
  skip.kind = "skip";
  skip.reason = "cpu_op";
  REQUIRE(cutap_report_skip(&skip) == CUTAP_OK);

  cutap_buffer_options options{};
  options.size = sizeof options;
  options.device = "cuda:0";
  cutap_buffer* buffer = nullptr;
  cutap_tap tap = 0;
  REQUIRE(cutap_buffer_create(&options, &buffer) == CUTAP_OK);
  REQUIRE(cutap_tap_create("layers.0.\"ü\"", nullptr, &tap) == CUTAP_OK);
  const cutap_tensor tensor = tensor_at(values);
  for (int i = 0; i < 2; ++i) {
    cutap_packet packet{};
    packet.size = sizeof packet;
    REQUIRE(cutap_buffer_capture(buffer, &tensor, stream, tap, 0) > 0);
    REQUIRE(cutap_buffer_take(buffer, CUTAP_FOREVER, &packet) > 0);
  }
  CHECK(cuCtxSynchronize());
}

// Four threads meet each name at about the same time.
SCENARIO(many_names) {
  std::vector<std::jthread> threads;
  std::vector<cutap_tap> taps(static_cast<size_t>(program::integer_argument(0, 0)));
  for (size_t i = 0; i < taps.size(); ++i) {
    REQUIRE(cutap_tap_create(std::to_string(i).c_str(), nullptr, &taps[i]) == CUTAP_OK);
  }
  static constexpr float kValue = 1;
  cutap_tensor tensor = tensor_at(reinterpret_cast<CUdeviceptr>(&kValue));
  tensor.device_type = CUTAP_CPU;
  tensor.ndim = 0;
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&] {
      for (const cutap_tap tap : taps) cutap_tap_observe(tap, &tensor, nullptr);
    });
  }
  threads.clear();
}

SCENARIO(no_pending_dlerror) {
  CHECK(cuInit(0));
  REQUIRE(dlerror() == nullptr);
}
