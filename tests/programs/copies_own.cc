// Links: cutap_agent
// The program's copies and those that carry its activations, on one stream.
#include "tests/programs/taps.h"

SCENARIO(eager_and_replayed) {
  program::use_device();
  CUstream stream = program::make_stream();
  const program::Floats state(1024);
  const cutap::ActivationBuffer buffer("cuda:0", program::roomy);
  void* pinned = program::pinned_memory(100);
  CUgraphExec exec = program::instantiate(program::capture(stream, [&] {
    state.fill(stream, 1);
    buffer.capture(state.tensor(), stream, 0);
  }));
  for (int step = 0; step < 3; ++step) {
    CHECK(cuGraphLaunch(exec, stream));
    CHECK(cuMemcpyDtoHAsync(pinned, state.data(), 100, stream));
    buffer.capture(state.tensor(), stream, 0);
    NEXT_PACKET(buffer, 1);
    NEXT_PACKET(buffer, 1);
  }
  CHECK(cuStreamSynchronize(stream));
}
