// Links: cutap_agent
// One program that makes the agent use each of its signals, and checks its own results and error codes. It
// accepts whatever cutap answers, except wrong bytes.
#include <cutap/activations.h>

#include <algorithm>

#include "tests/programs/support/program.h"

namespace {

constexpr int64_t kFloats = 1024;

class Workload {
 public:
  Workload() {
    cutap_buffer_options options{.size = sizeof options, .device = "cuda:0"};
    options.pool_bytes = options.arena_bytes = options.staging_bytes = 1 << 20;
    if (cutap_buffer_create(&options, &buffer_) != CUTAP_OK) buffer_ = nullptr;
    cutap_tap_create("layer", nullptr, &tap_);
    cutap_taps_reserve("cuda:0");
    CHECK(program::fill(streams_[0], values_, kFloats, 0));
  }

  void step_eagerly() {
    step();
    expect_next();
  }

  void replay_on_both_streams_then_update() {
    CUgraph graph = program::capture(streams_[0], [&] { step(); });
    CUgraphExec exec = program::instantiate(graph);
    CHECK(cuGraphDestroy(graph));
    for (CUstream stream : {streams_[0], streams_[0], streams_[1]}) {
      CHECK(cuGraphLaunch(exec, stream));
      expect_next();
    }
    CHECK(cuCtxSynchronize());

    // Without taps: one that cannot be made in both captures would change the topology.
    const auto untapped = [&] { CHECK(program::add(streams_[0], values_, kFloats, 1)); };
    CUgraphExec updated = program::instantiate(program::capture(streams_[0], untapped));
    CUgraphExecUpdateResultInfo info{};
    CHECK(cuGraphExecUpdate(updated, program::capture(streams_[0], untapped), &info));
    CHECK(cuGraphLaunch(updated, streams_[0]));
    ++expected_;
    CHECK(cuGraphExecDestroy(updated));
    CHECK(cuGraphExecDestroy(exec));
  }

  void fail_a_capture() {
    CUgraph graph = nullptr;
    CHECK(cuStreamBeginCapture(streams_[1], CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK_RESULT(cuStreamSynchronize(streams_[1]), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    CHECK_RESULT(cuStreamEndCapture(streams_[1], &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  }

  void check_results() {
    auto* pinned = static_cast<float*>(program::pinned_memory(kFloats * sizeof(float)));
    std::vector<float> pageable(kFloats);
    for (float* host : {pinned, pageable.data()}) {
      CHECK(cuMemcpyDtoHAsync(host, values_, kFloats * sizeof(float), streams_[0]));
      CHECK(cuStreamSynchronize(streams_[0]));
      REQUIRE(std::count(host, host + kFloats, expected_) == kFloats);
    }
    CUcontext current = nullptr;
    CHECK(cuCtxGetCurrent(&current));
    REQUIRE(current == context_);
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    CHECK(cuThreadExchangeStreamCaptureMode(&mode));
    REQUIRE(mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
  }

  void check_packets() {
    program::count("packets", 0);
    if (buffer_ == nullptr) return;
    cutap_packet packet{.size = sizeof packet};
    auto unseen = tapped_.begin();
    while (cutap_buffer_drain(buffer_, 20'000'000'000, &packet) > 0) {
      const auto* floats = static_cast<const float*>(packet.data);
      unseen = std::find(unseen, tapped_.end(), floats[0]);
      REQUIRE(unseen++ != tapped_.end() && std::count(floats, floats + kFloats, floats[0]) == kFloats);
      cutap_buffer_recycle(buffer_, packet.id);
      program::count("packets");
    }
    cutap_buffer_destroy(buffer_);
  }

 private:
  void step() {
    CHECK(program::add(streams_[0], values_, kFloats, 1));
    const cutap_tensor tensor{
        reinterpret_cast<void*>(values_), CUTAP_CUDA, 0, 1, {CUTAP_FLOAT, 32, 1}, &kFloats};
    cutap_tap_observe(tap_, &tensor, streams_[0]);
    if (buffer_ != nullptr) cutap_buffer_capture(buffer_, &tensor, streams_[0], 0, 0);
  }

  void expect_next() { tapped_.push_back(++expected_); }

  CUcontext context_ = program::use_device();
  CUstream streams_[2] = {program::make_stream(), program::make_stream()};
  CUdeviceptr values_ = program::device_memory(kFloats * sizeof(float));
  cutap_buffer* buffer_ = nullptr;
  cutap_tap tap_ = 0;
  float expected_ = 0;
  std::vector<float> tapped_;
};

}  // namespace

SCENARIO(every_signal) {
  Workload workload;
  workload.step_eagerly();
  workload.replay_on_both_streams_then_update();
  workload.fail_a_capture();
  workload.step_eagerly();
  workload.check_results();
  workload.check_packets();
}
