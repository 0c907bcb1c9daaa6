// Twins of examples/demo/kernels.cu.
#include "examples/demo/model.h"
#include "simulator/twin.h"

namespace cutap::simulator {
namespace {

void demo_embed(Launch& launch, CUdeviceptr token, CUdeviceptr hidden) {
  const uint32_t embedded = launch.memory<uint32_t>(token, 1)[0];
  const std::span<float> out = launch.memory<float>(hidden, demo::kWidth);
  for (uint32_t i = 0; i < demo::kWidth; ++i) out[i] = demo::embedding(embedded, i);
}

void demo_norm(Launch& launch, CUdeviceptr hidden, CUdeviceptr normed, float epsilon) {
  const std::span<float> in = launch.memory<float>(hidden, demo::kWidth);
  const std::span<float> out = launch.memory<float>(normed, demo::kWidth);
  const float scale = demo::root_mean_square(in.data(), epsilon);
  for (uint32_t i = 0; i < demo::kWidth; ++i) out[i] = in[i] / scale;
}

void demo_mlp(Launch& launch, CUdeviceptr normed, CUdeviceptr hidden, uint32_t layer) {
  const float* in = launch.memory<float>(normed, demo::kWidth).data();
  const std::span<float> out = launch.memory<float>(hidden, demo::kWidth);
  for (uint32_t i = 0; i < demo::kWidth; ++i) out[i] += demo::mlp(in, i, layer);
}

void demo_logits(Launch& launch, CUdeviceptr hidden, CUdeviceptr logits) {
  const float* in = launch.memory<float>(hidden, demo::kWidth).data();
  float* out = launch.memory<float>(logits, demo::kVocabulary).data();
  for (uint32_t token = 0; token < demo::kVocabulary; ++token) out[token] = demo::logit(in, token);
}

void demo_sample(Launch& launch, CUdeviceptr logits, CUdeviceptr token, uint32_t step) {
  launch.memory<uint32_t>(token, 1)[0] =
      demo::sample(launch.memory<float>(logits, demo::kVocabulary).data(), step);
}

CUSIM_TWIN(demo_embed, demo_embed);
CUSIM_TWIN(demo_norm, demo_norm);
CUSIM_TWIN(demo_mlp, demo_mlp);
CUSIM_TWIN(demo_logits, demo_logits);
CUSIM_TWIN(demo_sample, demo_sample);

}  // namespace
}  // namespace cutap::simulator
