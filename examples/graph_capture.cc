// Captures two graphs that share their scratch memory, and replays them.
#include <cstdio>
#include <cutap/graphs.hpp>

#include "examples/graph_example.h"

int main() {
  const example::Device device;
  const cutap::GraphPool pool;
  const auto output = pool.allocate(sizeof(int));

  cutap::Graph prefill({.name = "prefill", .pool = pool});
  cutap::Graph decode({.name = "decode", .pool = pool});
  int value = 0;
  for (cutap::Graph* graph : {&prefill, &decode}) {
    const cutap::CaptureScope capture(*graph);
    const auto scratch = pool.allocate(1 << 20);
    example::fill(scratch.get(), ++value, capture.stream());
    example::copy(output.get(), scratch.get(), capture.stream());
  }

  prefill.replay(device.stream);
  std::printf("prefill gave %d\n", device.read(output.get()));
  for (int step = 0; step < 10; ++step) decode.replay(device.stream);
  std::printf("decode gave %d\n", device.read(output.get()));
  std::printf("the pool holds %zu MiB\n", pool.reserved_bytes() >> 20);

  // A failed capture names its cause.
  try {
    cutap::Graph broken;
    const cutap::CaptureScope capture(broken);
    cuStreamSynchronize(capture.stream());
  } catch (const cutap::Error& error) {
    std::puts(error.what());
  }
}
