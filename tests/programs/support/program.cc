#include "tests/programs/support/program.h"

#include <pthread.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

// Null on a real driver.
extern "C" __attribute__((weak, visibility("default"))) void cusim_announce(const char* text);

namespace program {
namespace {

const char* result_name(CUresult result) {
  const char* name = nullptr;
  return cuGetErrorName(result, &name) == CUDA_SUCCESS ? name : "unknown";
}

// Skips exit handlers, which could wait for a thread or a capture that will now never finish.
[[noreturn]] void exit_failed() {
  std::fflush(nullptr);
  std::_Exit(1);
}

}  // namespace

void announce(const char* call) {
  if (cusim_announce) cusim_announce(call);
}

void check_result(CUresult result, CUresult expected, const char* call, const char* file, int line) {
  if (result == expected) return;
  std::fprintf(stderr, "%s:%d: %s gave %s (%d), expected %s (%d)\n", file, line, call, result_name(result),
               result, result_name(expected), expected);
  exit_failed();
}

void require(bool holds, const char* condition, const char* file, int line) {
  if (holds) return;
  std::fprintf(stderr, "%s:%d: does not hold: %s\n", file, line, condition);
  exit_failed();
}

CUcontext use_device(int ordinal) {
  CUdevice device = 0;
  CUcontext context = nullptr;
  CHECK(cuInit(0));
  CHECK(cuDeviceGet(&device, ordinal));
  CHECK(cuDevicePrimaryCtxRetain(&context, device));
  CHECK(cuCtxSetCurrent(context));
  load_kernels_once();
  return context;
}

int device_count() {
  int devices = 0;
  CHECK(cuInit(0));
  CHECK(cuDeviceGetCount(&devices));
  return devices;
}

bool simulated() {
  char name[256] = {};
  CHECK(cuInit(0));
  CHECK(cuDeviceGetName(name, sizeof name, 0));
  return std::strstr(name, "simulated") != nullptr;
}

void name_thread(const char* name) { REQUIRE(pthread_setname_np(pthread_self(), name) == 0); }

CUstream make_stream(unsigned flags) {
  CUstream stream = nullptr;
  CHECK(cuStreamCreate(&stream, flags));
  return stream;
}

CUevent make_event(unsigned flags) {
  CUevent event = nullptr;
  CHECK(cuEventCreate(&event, flags));
  return event;
}

CUdeviceptr device_memory(size_t bytes) {
  CUdeviceptr address = 0;
  CHECK(cuMemAlloc(&address, bytes));
  return address;
}

void* pinned_memory(size_t bytes) {
  void* address = nullptr;
  CHECK(cuMemHostAlloc(&address, bytes, 0));
  return address;
}

CUgraphExec instantiate(CUgraph graph) {
  CUgraphExec exec = nullptr;
  CHECK(cuGraphInstantiateWithFlags(&exec, graph, 0));
  return exec;
}

}  // namespace program
