// Health on every layer, and raw tensors from the first NaN on. Layer 2 goes wrong at the last step.
#include <bit>
#include <cmath>
#include <cstdio>
#include <cutap/activations.hpp>
#include <vector>

#include "examples/graph_example.h"

int main() try {
  constexpr int64_t width = 4096;
  const example::Device device;
  CUdeviceptr memory = 0;
  example::check(cuMemAlloc(&memory, width * sizeof(float)));
  const auto hidden =
      cutap::Tensor(reinterpret_cast<void*>(memory), cutap::float32, {width}).on(CUTAP_CUDA, 0);

  const cutap::ActivationBuffer evidence("cuda:0");
  const cutap_tap_options options = {.flags = CUTAP_TAP_RAW_FROM_NONFINITE, .buffer = evidence.get()};
  std::vector<cutap::Tap> taps;
  for (const char* name : {"layers.0", "layers.1", "layers.2"}) taps.emplace_back(name, options);

  for (int step = 0; step < 5; ++step) {
    for (int layer = 0; layer < 3; ++layer) {
      const float output = step == 4 && layer == 2 ? NAN : static_cast<float>(layer);
      example::check(cuMemsetD32Async(memory, std::bit_cast<unsigned>(output), width, device.stream));
      taps[layer].observe(hidden, device.stream);
    }
  }

  while (const auto packet = evidence.drain()) {
    std::printf("%s at step %d: %g\n", (*packet)->tap_name, static_cast<int>((*packet)->step),
                *packet->data<float>());
  }
  std::printf("the RMS of layers.1 is %g\n", taps[1].health().latest.rms);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
