// A program on the static runtime. Each of its kernels counts itself on the device.
#include <cstdio>
#include <cstdlib>

#define CHECK(call)                                                             \
  if (const cudaError_t error = (call); error != cudaSuccess) {                 \
    std::fprintf(stderr, "line %d: %s\n", __LINE__, cudaGetErrorString(error)); \
    std::exit(1);                                                               \
  }

namespace model {

template <class Count>
__global__ void step(Count* count) {
  ++*count;
}

// An array that is indexed at run time lives in local memory, as spilled registers do.
__global__ void spilling(unsigned* count, int index) {
  volatile unsigned local[256];
  for (int i = 0; i < 256; ++i) local[i] = 1;
  *count += local[index];
}

}  // namespace model

int main() {
  unsigned* counts = nullptr;  // Eager, then replayed.
  cudaStream_t stream = nullptr;
  CHECK(cudaMalloc(&counts, 2 * sizeof *counts));
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  CHECK(cudaMemsetAsync(counts, 0, 2 * sizeof *counts, stream));
  for (int i = 0; i < 40; ++i) model::step<<<1, 1, 0, stream>>>(counts);
  for (int i = 0; i < 2; ++i) model::spilling<<<1, 1, 0, stream>>>(counts, i);
  CHECK(cudaStreamSynchronize(stream));

  int captures = 0;
  int replays = 0;
  for (cudaStream_t capturing : {stream, cudaStreamPerThread}) {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t exec = nullptr;
    CHECK(cudaStreamBeginCapture(capturing, cudaStreamCaptureModeGlobal));
    for (int i = 0; i < 3 + captures; ++i) model::step<<<1, 1, 0, capturing>>>(counts + 1);
    CHECK(cudaStreamEndCapture(capturing, &graph));
    ++captures;
    CHECK(cudaGraphInstantiate(&exec, graph, 0));
    CHECK(cudaGraphDestroy(graph));
    for (int i = 0; i < 35; ++i, ++replays) CHECK(cudaGraphLaunch(exec, capturing));
    CHECK(cudaStreamSynchronize(capturing));
    CHECK(cudaGraphExecDestroy(exec));
  }

  unsigned seen[2] = {};
  cudaFuncAttributes spilling{};
  CHECK(cudaMemcpy(seen, counts, sizeof seen, cudaMemcpyDeviceToHost));
  CHECK(cudaFuncGetAttributes(&spilling, model::spilling));
  std::printf(R"({"captures": %d, "replays": %d, "eager": %u, "graph": %u, "registers": %d, "spills": %zu})",
              captures, replays, seen[0], seen[1], spilling.numRegs, spilling.localSizeBytes);
  std::puts("");
}
