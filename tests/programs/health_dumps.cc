// A tap in a replayed graph, for tests of the dump folder and of a driver that refuses our kernels.
// Links: cutap_agent
#include <cutap/activations.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <cerrno>
#include <cmath>

#include "tests/programs/support/program.h"

namespace {

constexpr int64_t rows = 4, columns = 500, pitch = 512;
std::atomic<bool> disk_is_full;

}  // namespace

// A disk that has room for a file's header, and none for its tensor.
extern "C" ssize_t write(int fd, const void* buf, size_t n) {
  if (!disk_is_full || n != rows * columns * sizeof(float)) return syscall(SYS_write, fd, buf, n);
  errno = ENOSPC;
  return -1;
}

namespace {

// replays TAP NAN_STEP FULL_STEP: six replays, at each of which the elements equal the step. It uses no
// kernel, so that an old driver runs it, and leaves the last step to be flushed at exit.
SCENARIO(replays) {
  CUcontext context = nullptr;
  CHECK(cuInit(0));
  CHECK(cuDevicePrimaryCtxRetain(&context, 0));
  CHECK(cuCtxSetCurrent(context));
  CUstream stream = program::make_stream();
  const CUdeviceptr memory = program::device_memory(rows * pitch * sizeof(float));
  const int64_t shape[] = {rows, columns}, strides[] = {pitch, 1};
  const cutap_tensor tensor = {
      reinterpret_cast<const void*>(memory), CUTAP_CUDA, 0, 2, {CUTAP_FLOAT, 32, 1}, shape, strides, 0};
  cutap_tap tap = 0;
  REQUIRE(cutap_tap_create(program::argument(0), nullptr, &tap) == CUTAP_OK);
  REQUIRE(cutap_taps_reserve("cuda:0") == CUTAP_OK);

  CUgraphExec exec = program::instantiate(program::capture(stream, [&] {
    REQUIRE(cutap_tap_observe(tap, &tensor, stream) == CUTAP_IN_GRAPH);
    CHECK(cuMemsetD32Async(memory, 0, rows * pitch, stream));
  }));
  for (int step = 0; step < 6; ++step) {
    REQUIRE(cutap_taps_flush(20'000'000'000) == CUTAP_OK);
    disk_is_full = step == program::integer_argument(2, -1);
    const float value = step == program::integer_argument(1, -1) ? NAN : static_cast<float>(step);
    CHECK(cuMemsetD32Async(memory, std::bit_cast<unsigned>(value), rows * pitch, stream));
    CHECK(cuGraphLaunch(exec, stream));
  }
  CHECK(cuStreamSynchronize(stream));
}

}  // namespace
