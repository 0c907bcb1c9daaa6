// Lets a runner warm up, capture and replay a step for each batch size.
#include <cstdio>
#include <cutap/graphs.hpp>

#include "examples/graph_example.h"

struct SmallBatchesOnly : cutap::RunnerPolicy {
  bool should_wrap(uint64_t batch, const std::vector<cutap::RunnerInput>&) { return batch <= 8; }
};

int main() {
  const example::Device device;
  int calls = 0;
  const auto step = [&calls](const cutap::RunnerStep& step) {
    ++calls;
    std::shared_ptr<void> output = step.pool.allocate(sizeof(int));
    example::copy(output.get(), step.inputs[0], step.stream);
    return output;
  };
  cutap::Runner decode(step, {.name = "decode"}, SmallBatchesOnly{});

  const cutap::GraphPool memory;
  const auto token = memory.allocate(sizeof(int));
  for (const uint64_t batch : {1, 8, 64}) {
    calls = 0;
    int sum = 0;
    for (int i = 1; i <= 10; ++i) {
      example::fill(token.get(), i, device.stream);
      const auto output =
          decode(batch, {{.data = token.get(), .bytes = sizeof(int), .device = 0}}, device.stream);
      sum += device.read(output.get());
    }
    std::printf("batch %d: sum %d, from %d calls of the step\n", static_cast<int>(batch), sum, calls);
  }
}
