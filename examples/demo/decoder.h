#pragma once

#include <cuda.h>
#include <cutap/activations.h>

#include <array>
#include <cstdint>
#include <vector>

namespace demo {

// A toy language model on CUDA graphs, with the faults that decoder.cc marks. It lives as long as the
// process, and throws std::runtime_error if a call that should work fails.
class Decoder {
 public:
  Decoder();

  void begin_request(uint32_t prompt_length);
  // Returns the next token.
  uint32_t decode(uint32_t token);

  uint64_t replays() const { return replays_; }
  uint64_t eager_kernels() const { return eager_kernels_; }

 private:
  static constexpr uint32_t kLayers = 4;

  template <class... Arguments>
  CUresult launch(const char* kernel, unsigned blocks, Arguments... arguments);
  template <class Work>
  CUgraph capture(Work work);
  void replay(CUgraphExec graph);
  cutap_tensor tensor(CUdeviceptr data) const;

  void allocate();
  void forward();
  void prefill(uint32_t prompt_length);
  void try_to_capture_sampler();
  void recompile_kernels();
  void read_logits();

  CUstream stream_ = nullptr;
  CUmodule kernels_ = nullptr;
  CUgraphExec decode_graph_ = nullptr;
  CUgraphExec prefill_graph_ = nullptr;
  CUdeviceptr token_ = 0, hidden_ = 0, normed_ = 0, logits_ = 0, prompt_ = 0;
  uint32_t* host_token_ = nullptr;
  void* host_prompt_ = nullptr;
  std::vector<float> host_logits_;

  std::array<cutap_tap, kLayers> layer_taps_{};
  cutap_tap prompt_tap_ = 0;
  cutap_buffer* unread_buffer_ = nullptr;

  uint32_t step_ = 0;
  uint64_t replays_ = 0;
  uint64_t eager_kernels_ = 0;
};

}  // namespace demo
