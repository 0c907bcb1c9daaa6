/* One capture inside a CUDA graph gives a packet for every replay, though the graph overwrites the tensor. */
#include <cuda.h>
#include <cutap/activations.h>
#include <stdio.h>
#include <stdlib.h>

static void check(CUresult result) {
  if (result == CUDA_SUCCESS) return;
  fprintf(stderr, "CUDA error %d\n", result);
  exit(1);
}

static void require(int succeeded) {
  if (succeeded) return;
  fprintf(stderr, "cutap: %s\n", cutap_last_error());
  exit(1);
}

int main(void) {
  const int64_t shape[] = {2, 128};
  const size_t count = 256;
  CUcontext context;
  CUstream stream;
  CUdeviceptr hidden;
  check(cuInit(0));
  check(cuDevicePrimaryCtxRetain(&context, 0));
  check(cuCtxSetCurrent(context));
  check(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  check(cuMemAlloc(&hidden, count * sizeof(int32_t)));

  const cutap_buffer_options options = {.size = sizeof options, .device = "cuda:0"};
  cutap_buffer* buffer;
  require(cutap_buffer_create(&options, &buffer) == CUTAP_OK);

  const cutap_tensor tensor = {.data = (void*)hidden,
                               .device_type = CUTAP_CUDA,
                               .ndim = 2,
                               .dtype = {CUTAP_INT, 32, 1},
                               .shape = shape};
  CUgraph graph;
  CUgraphExec step;
  check(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  require(cutap_buffer_capture(buffer, &tensor, stream, /*tap=*/0, /*meta=*/0) == CUTAP_IN_GRAPH);
  check(cuMemsetD32Async(hidden, 0, count, stream));
  check(cuStreamEndCapture(stream, &graph));
  check(cuGraphInstantiate(&step, graph, 0));

  for (unsigned input = 10; input <= 30; input += 10) {
    check(cuMemsetD32Async(hidden, input, count, stream));
    check(cuGraphLaunch(step, stream));
  }

  cutap_packet packet = {.size = sizeof packet};
  while (cutap_buffer_drain(buffer, CUTAP_FOREVER, &packet) > 0) {
    printf("step %d: %d\n", (int)packet.step, *(const int32_t*)packet.data);
    require(cutap_buffer_recycle(buffer, packet.id) == CUTAP_OK);
  }
  check(cuGraphExecDestroy(step));
  check(cuGraphDestroy(graph));
  cutap_buffer_destroy(buffer);
  return 0;
}
