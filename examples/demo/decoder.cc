#include "examples/demo/decoder.h"

#include <cutap/graphs.h>
#include <cutap/skips.h>

#include <cstring>
#include <cutap/core.hpp>
#include <stdexcept>
#include <string>

#include "examples/demo/model.h"

extern "C" const unsigned char cutap_demo_kernels[];

#define CHECK_CUDA(call) require_success((call), #call)

namespace demo {
namespace {

constexpr size_t kPromptBytes = size_t{1} << 20;
constexpr uint32_t kFaultyLayer = 2;

void require_success(CUresult result, const char* call) {
  if (result == CUDA_SUCCESS) return;
  const char* name = "an unknown error";
  cuGetErrorName(result, &name);
  throw std::runtime_error(std::string(call) + " failed with " + name);
}

}  // namespace

template <class... Arguments>
CUresult Decoder::launch(const char* kernel, unsigned blocks, Arguments... arguments) {
  CUfunction function = nullptr;
  CHECK_CUDA(cuModuleGetFunction(&function, kernels_, kernel));
  void* parameters[] = {&arguments...};
  return cuLaunchKernel(function, blocks, 1, 1, kWidth, 1, 1, 0, stream_, parameters, nullptr);
}

template <class Work>
CUgraph Decoder::capture(Work work) {
  CUgraph graph = nullptr;
  CHECK_CUDA(cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_GLOBAL));
  work();
  CHECK_CUDA(cuStreamEndCapture(stream_, &graph));
  return graph;
}

void Decoder::replay(CUgraphExec graph) {
  CHECK_CUDA(cuGraphLaunch(graph, stream_));
  ++replays_;
}

cutap_tensor Decoder::tensor(CUdeviceptr data) const {
  static constexpr int64_t kShape[] = {1, kWidth};
  return {.data = reinterpret_cast<const void*>(data),
          .device_type = CUTAP_CUDA,
          .device_index = 0,
          .ndim = 2,
          .dtype = {CUTAP_FLOAT, 32, 1},
          .shape = kShape};
}

Decoder::Decoder() : host_logits_(kVocabulary) {
  CUdevice device = 0;
  CUcontext context = nullptr;
  CHECK_CUDA(cuInit(0));
  CHECK_CUDA(cuDeviceGet(&device, 0));
  CHECK_CUDA(cuDevicePrimaryCtxRetain(&context, device));
  CHECK_CUDA(cuCtxSetCurrent(context));
  CHECK_CUDA(cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING));
  CHECK_CUDA(cuModuleLoadData(&kernels_, cutap_demo_kernels));
  allocate();

  for (uint32_t layer = 0; layer < kLayers; ++layer) {
    const std::string name = "layers." + std::to_string(layer) + ".mlp";
    cutap::check(cutap_tap_create(name.c_str(), nullptr, &layer_taps_[layer]));
  }
  cutap::check(cutap_tap_create("prompt", nullptr, &prompt_tap_));
  cutap::check(cutap_taps_reserve("cuda:0"));
  const cutap_buffer_options options{.size = sizeof options,
                                     .device = "cuda:0",
                                     .pool_bytes = 1 << 16,
                                     .arena_bytes = 1 << 16,
                                     .staging_bytes = 1 << 16,
                                     .max_packets = 1};
  cutap::check(cutap_buffer_create(&options, &unread_buffer_));

  const CUgraph graph = capture([this] { forward(); });
  CHECK_CUDA(cuGraphInstantiate(&decode_graph_, graph, 0));
  CHECK_CUDA(cuGraphDestroy(graph));
  cutap::check(cutap_name_graph(decode_graph_, "decode"));
}

void Decoder::allocate() {
  CHECK_CUDA(cuMemAlloc(&token_, sizeof(uint32_t)));
  CHECK_CUDA(cuMemAlloc(&hidden_, kWidth * sizeof(float)));
  CHECK_CUDA(cuMemAlloc(&normed_, kWidth * sizeof(float)));
  CHECK_CUDA(cuMemAlloc(&logits_, kVocabulary * sizeof(float)));
  CHECK_CUDA(cuMemAlloc(&prompt_, kPromptBytes));
  CHECK_CUDA(cuMemAllocHost(reinterpret_cast<void**>(&host_token_), sizeof(uint32_t)));
  CHECK_CUDA(cuMemAllocHost(&host_prompt_, kPromptBytes));
  std::memset(host_prompt_, 0x3c, kPromptBytes);
}

void Decoder::forward() {
  CHECK_CUDA(launch("demo_embed", 1, token_, hidden_));
  for (uint32_t layer = 0; layer < kLayers; ++layer) {
    // Fault: one layer's norm has no epsilon, so a padding token gives 0 / 0 there.
    CHECK_CUDA(launch("demo_norm", 1, hidden_, normed_, layer == kFaultyLayer ? 0.0f : 1e-6f));
    CHECK_CUDA(launch("demo_mlp", 1, normed_, hidden_, layer));
    const cutap_tensor output = tensor(hidden_);
    cutap_tap_observe(layer_taps_[layer], &output, stream_);
  }
  CHECK_CUDA(launch("demo_logits", kVocabulary / kWidth, hidden_, logits_));
}

void Decoder::begin_request(uint32_t prompt_length) {
  recompile_kernels();
  CHECK_CUDA(cuMemcpyHtoDAsync(prompt_, host_prompt_, kPromptBytes, stream_));
  prefill(prompt_length);
  try_to_capture_sampler();

  // Fault: nobody drains this buffer, so every capture but the first is dropped.
  const cutap_tensor first_row = tensor(prompt_);
  cutap_buffer_capture(unread_buffer_, &first_row, stream_, prompt_tap_, prompt_length);
}

// Fault: every request loads code, as when a JIT compiler specialises on the prompt's length.
void Decoder::recompile_kernels() {
  CUmodule again = nullptr;
  CHECK_CUDA(cuModuleLoadData(&again, cutap_demo_kernels));
  CHECK_CUDA(cuModuleUnload(again));
}

// Fault: prompts are not padded, so each one is captured, and a new length needs a new graph.
void Decoder::prefill(uint32_t prompt_length) {
  const CUgraph graph = capture([&] {
    for (uint32_t i = 0; i < prompt_length; ++i) {
      CHECK_CUDA(launch("demo_norm", 1, prompt_ + size_t{i} * kWidth * sizeof(float), normed_, 1e-6f));
    }
  });
  CUgraphExecUpdateResultInfo refusal{};
  if (prefill_graph_ == nullptr || cuGraphExecUpdate(prefill_graph_, graph, &refusal) != CUDA_SUCCESS) {
    if (prefill_graph_ != nullptr) CHECK_CUDA(cuGraphExecDestroy(prefill_graph_));
    CHECK_CUDA(cuGraphInstantiate(&prefill_graph_, graph, 0));
    cutap::check(cutap_name_graph(prefill_graph_, "prefill"));
  }
  CHECK_CUDA(cuGraphDestroy(graph));
  replay(prefill_graph_);
}

// Fault: the sampler waits for its token, as .item() does. That breaks its capture, so it runs eagerly.
void Decoder::try_to_capture_sampler() {
  CHECK_CUDA(cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CHECK_CUDA(launch("demo_sample", 1, logits_, token_, step_));
  cuStreamSynchronize(stream_);
  CUgraph graph = nullptr;
  if (cuStreamEndCapture(stream_, &graph) == CUDA_SUCCESS) {
    throw std::runtime_error("the driver captured a stream that was synchronised");
  }
  const cutap_skip skip{.size = sizeof skip,
                        .kind = "skip",
                        .reason = "incompatible_op",
                        .message = "the sampler reads its token on the host",
                        .file = __FILE__,
                        .line = __LINE__,
                        .compile_id = "sampler"};
  cutap::check(cutap_report_skip(&skip));
}

// Fault: a std::vector is pageable, so this "asynchronous" copy blocks.
void Decoder::read_logits() {
  CHECK_CUDA(cuMemcpyDtoHAsync(host_logits_.data(), logits_, kVocabulary * sizeof(float), stream_));
}

uint32_t Decoder::decode(uint32_t token) {
  *host_token_ = token;
  CHECK_CUDA(cuMemcpyHtoDAsync(token_, host_token_, sizeof(uint32_t), stream_));
  replay(decode_graph_);
  CHECK_CUDA(launch("demo_sample", 1, logits_, token_, step_++));
  ++eager_kernels_;
  read_logits();
  CHECK_CUDA(cuMemcpyDtoHAsync(host_token_, token_, sizeof(uint32_t), stream_));
  CHECK_CUDA(cuStreamSynchronize(stream_));
  return *host_token_;
}

}  // namespace demo
