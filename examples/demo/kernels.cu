// Each kernel runs in blocks of kWidth threads, one for each element that it writes.
#include "examples/demo/model.h"

extern "C" {

__global__ void demo_embed(const uint32_t* token, float* hidden) {
  hidden[threadIdx.x] = demo::embedding(*token, threadIdx.x);
}

__global__ void demo_norm(const float* hidden, float* normed, float epsilon) {
  normed[threadIdx.x] = hidden[threadIdx.x] / demo::root_mean_square(hidden, epsilon);
}

__global__ void demo_mlp(const float* normed, float* hidden, uint32_t layer) {
  hidden[threadIdx.x] += demo::mlp(normed, threadIdx.x, layer);
}

__global__ void demo_logits(const float* hidden, float* logits) {
  const uint32_t token = blockIdx.x * blockDim.x + threadIdx.x;
  logits[token] = demo::logit(hidden, token);
}

__global__ void demo_sample(const float* logits, uint32_t* token, uint32_t step) {
  if (threadIdx.x == 0) *token = demo::sample(logits, step);
}
}
