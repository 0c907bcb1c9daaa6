// The arithmetic of the demo's toy model, for its kernels and for anything that stands in for them.
#pragma once

#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define DEMO_ANYWHERE __host__ __device__
#else
#define DEMO_ANYWHERE
#endif

namespace demo {

inline constexpr uint32_t kWidth = 256;
inline constexpr uint32_t kVocabulary = 16384;
inline constexpr uint32_t kPaddingToken = 0;  // Its embedding is all zeros.

DEMO_ANYWHERE inline float embedding(uint32_t token, uint32_t i) {
  return token == kPaddingToken ? 0 : sinf(static_cast<float>(token % 997 * (i + 1)) * 0.01f + 1);
}

DEMO_ANYWHERE inline float root_mean_square(const float* hidden, float epsilon) {
  float squares = 0;
  for (uint32_t i = 0; i < kWidth; ++i) squares += hidden[i] * hidden[i];
  return sqrtf(squares / kWidth + epsilon);
}

DEMO_ANYWHERE inline float mlp(const float* normed, uint32_t i, uint32_t layer) {
  const float mixed = 0.5f * normed[i] - 0.25f * normed[(i + layer + 1) % kWidth];
  return mixed / (1 + fabsf(mixed));
}

DEMO_ANYWHERE inline float logit(const float* hidden, uint32_t token) {
  return hidden[token % kWidth] - hidden[token / (kVocabulary / kWidth)];
}

// The likeliest of kWidth candidates that change with the step. Never the padding token.
DEMO_ANYWHERE inline uint32_t sample(const float* logits, uint32_t step) {
  uint32_t best = 1;
  for (uint32_t i = 0; i < kWidth; ++i) {
    const uint32_t token = 1 + (step * 7919 + i * 61) % (kVocabulary - 1);
    if (logits[token] > logits[best]) best = token;
  }
  return best;
}

}  // namespace demo
