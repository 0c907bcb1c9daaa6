// Observes what a driver does, and prints it for tests/simulator/ to hold against one table. It runs the same
// on the simulator and on a GPU. Each scenario is a process of its own, and results that end a context come
// last in it.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>

#include "tests/programs/support/observe.h"

namespace {

using program::first_value;
using program::Gate;
using program::observe;

constexpr size_t kFloats = 1024, kBytes = kFloats * sizeof(float);

void observe_look_up(const char* name, int version, int flags) {
  void* function = &function;
  CUdriverProcAddressQueryResult status = CU_GET_PROC_ADDRESS_SUCCESS;
  const CUresult result = cuGetProcAddress(name, &function, version, static_cast<cuuint64_t>(flags), &status);
  const std::string key = std::string("look up '") + name + "' " + std::to_string(version);
  result == CUDA_SUCCESS ? observe(key, result, function != nullptr, status) : observe(key, result);
}

void* look_up(const char* name, int version, int flags) {
  void* function = nullptr;
  CHECK(cuGetProcAddress(name, &function, version, static_cast<cuuint64_t>(flags), nullptr));
  return function;
}

}  // namespace

SCENARIO(start_and_end) {
  std::atexit([] {
    CUcontext context = nullptr;
    observe("call from an exit handler registered before cuInit", cuCtxGetCurrent(&context));
  });
  int number = 0;
  CUdeviceptr address = 0;
  CUcontext context = nullptr;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  OBSERVE("before cuInit", cuDriverGetVersion(&number));
  OBSERVE("before cuInit", cuDeviceGetCount(&number));
  OBSERVE("before cuInit", cuCtxGetCurrent(&context));
  OBSERVE("before cuInit", cuThreadExchangeStreamCaptureMode(&mode));
  observe_look_up("", 0, 0);
  observe_look_up("cuNothing", 12000, 0);
  observe_look_up("cuMemAlloc_v2", 12000, 0);
  observe_look_up("cuLaunchKernel_ptsz", 12000, 0);
  observe_look_up("cuLaunchKernelEx", 11000, 0);
  observe_look_up("cuLaunchKernel", 99000, 0);
  observe("per-thread flag changes cuLaunchKernel",
          look_up("cuLaunchKernel", 7000, 2) != look_up("cuLaunchKernel", 7000, 0));
  observe("per-thread flag changes cuEventQuery",
          look_up("cuEventQuery", 7000, 2) != look_up("cuEventQuery", 7000, 0));
  observe("cuGraphInstantiate 12000 is that of 11000",
          look_up("cuGraphInstantiate", 12000, 0) == look_up("cuGraphInstantiate", 11000, 0));

  CHECK(cuInit(0));
  OBSERVE("with no context", cuMemAlloc(&address, 8));
  OBSERVE("with no context", cuCtxSynchronize());
  OBSERVE("with no context", cuCtxPopCurrent(&context));
  OBSERVE("with no context", cuThreadExchangeStreamCaptureMode(&mode));

  program::use_device();
  const CUstream stream = program::make_stream();
  const CUevent event = program::make_event();
  const CUfunction noop = program::kernel("test_noop");
  void* pinned = program::pinned_memory(8);
  address = program::device_memory(8);
  std::thread([&] {
    CUstreamCaptureStatus status{};
    OBSERVE("on a thread with no context",
            cuLaunchKernel(noop, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr));
    OBSERVE("on a thread with no context", cuMemcpyDtoHAsync(pinned, address, 8, stream));
    OBSERVE("on a thread with no context", cuEventRecord(event, stream));
    OBSERVE("on a thread with no context", cuEventSynchronize(event));
    OBSERVE("on a thread with no context", cuEventQuery(event));
    OBSERVE("on a thread with no context", cuStreamSynchronize(stream));
    OBSERVE("on a thread with no context", cuStreamIsCapturing(stream, &status));
    OBSERVE("on a thread with no context", cuMemFreeHost(pinned));
  }).join();

  const pid_t child = fork();
  if (child == 0) _exit(cuInit(0) * 16 + cuCtxGetCurrent(&context));
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  observe("forked child: cuInit, cuCtxGetCurrent", WEXITSTATUS(status) / 16, WEXITSTATUS(status) % 16);
}

SCENARIO(contexts) {
  const CUcontext primary = program::use_device();
  const CUstream stream = program::make_stream();
  const CUevent event = program::make_event();
  const CUfunction noop = program::kernel("test_noop");
  CUcontext created = nullptr, current = nullptr;
  CUdeviceptr address = 0;
  CHECK(cuCtxCreate(&created, nullptr, 0, 0));
  const CUstream other_stream = program::make_stream();
  OBSERVE("event of another context", cuEventRecord(event, other_stream));
  OBSERVE("event of another context", cuStreamWaitEvent(other_stream, event, 0));
  OBSERVE("function of another context",
          cuLaunchKernel(noop, 1, 1, 1, 1, 1, 1, 0, other_stream, nullptr, nullptr));
  OBSERVE("stream of another context", cuLaunchKernel(noop, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr));
  std::thread([&] { CHECK(cuCtxDestroy(created)); }).join();
  OBSERVE("destroyed by another thread", cuMemAlloc(&address, 8));
  CHECK(cuCtxSetCurrent(primary));

  CHECK(cuDevicePrimaryCtxReset(0));
  unsigned flags = 0;
  int active = 0;
  CHECK(cuDevicePrimaryCtxGetState(0, &flags, &active));
  observe("active after a reset", active);
  OBSERVE("after a reset", cuMemAlloc(&address, 8));
  CHECK(cuDevicePrimaryCtxRetain(&current, 0));
  observe("the primary context keeps its handle", current == primary);
  OBSERVE("retained again", cuMemAlloc(&address, 8));
}

SCENARIO(sticky_error) {
  program::use_device();
  const CUstream stream = program::make_stream(), other = program::make_stream();
  const CUevent event = program::make_event();
  const CUdeviceptr memory = program::device_memory(8);
  void* pinned = program::pinned_memory(8);
  CUdeviceptr address = 0;
  CUcontext context = nullptr;
  CUdevice device = 0;
  CUstreamCaptureStatus status{};
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  observe("the faulting launch", program::fault(stream));
  OBSERVE("first", cuStreamSynchronize(stream));
  observe("then a launch", program::noop(other));
  OBSERVE("then", cuMemAlloc(&address, 8));
  OBSERVE("then", cuEventQuery(event));
  OBSERVE("then", cuEventRecord(event, other));
  OBSERVE("then", cuStreamIsCapturing(other, &status));
  OBSERVE("then", cuCtxGetCurrent(&context));
  OBSERVE("then", cuCtxGetDevice(&device));
  OBSERVE("then", cuThreadExchangeStreamCaptureMode(&mode));
  OBSERVE("then", cuMemFree(memory));
  OBSERVE("then", cuMemFreeHost(pinned));
  OBSERVE("then", cuEventDestroy(event));
  OBSERVE("then", cuStreamDestroy(other));
}

SCENARIO(streams_and_events) {
  program::use_device();
  const CUstream stream = program::make_stream(), blocking = program::make_stream(CU_STREAM_DEFAULT);
  const CUevent start = program::make_event(), end = program::make_event();
  const CUevent untimed = program::make_event(CU_EVENT_DISABLE_TIMING);
  const CUdeviceptr values = program::device_memory(kBytes);
  float milliseconds = 0;
  CHECK(program::spin(stream, 1));
  CHECK(program::add(stream, values, kFloats, 0));
  CHECK(program::fill(stream, values, kFloats, 1));
  CHECK(cuStreamSynchronize(stream));
  OBSERVE("never recorded", cuEventQuery(start));
  OBSERVE("never recorded", cuEventElapsedTime(&milliseconds, start, end));

  Gate gate(stream);
  CHECK(cuEventRecord(start, stream));
  CHECK(program::spin(stream, 5000));
  CHECK(program::add(stream, values, kFloats, 1));
  CHECK(cuEventRecord(end, stream));
  CHECK(cuEventRecord(untimed, stream));
  OBSERVE("pending", cuEventQuery(end));
  OBSERVE("pending", cuStreamQuery(stream));
  OBSERVE("pending", cuEventElapsedTime(&milliseconds, start, end));
  observe("the legacy stream does not wait for a non-blocking one", first_value(values) == 1);
  gate.open();
  while (cuEventQuery(untimed) == CUDA_ERROR_NOT_READY) std::this_thread::yield();
  observe("polling alone sees the work finish", first_value(values) == 2);
  OBSERVE("finished", cuEventElapsedTime(&milliseconds, start, end));
  observe("elapsed time covers the kernel", milliseconds >= 4.9F);
  OBSERVE("without timing", cuEventElapsedTime(&milliseconds, start, untimed));

  for (const CUstream ordered : {blocking, CU_STREAM_PER_THREAD}) {
    Gate held(ordered);
    CHECK(program::add(ordered, values, kFloats, 1));
    const CUresult legacy = cuStreamQuery(CU_STREAM_LEGACY);
    held.open();
    observe(ordered == blocking ? "legacy after a blocking stream: query, value"
                                : "legacy after per-thread: query, value",
            legacy, static_cast<int>(first_value(values)));
  }

  CUresult inside = CUDA_SUCCESS;
  const auto call_cuda = [](void* result) {
    *static_cast<CUresult*>(result) = cuStreamQuery(CU_STREAM_PER_THREAD);
  };
  CHECK(cuLaunchHostFunc(stream, call_cuda, &inside));
  CHECK(cuStreamSynchronize(stream));
  observe("cuStreamQuery in a host function", inside);
}

SCENARIO(memory) {
  program::use_device();
  const CUstream stream = program::make_stream();
  const CUdeviceptr values = program::device_memory(kBytes);
  auto* pinned = static_cast<float*>(program::pinned_memory(kBytes));
  std::vector<float> pageable(kFloats, 1);
  CUdeviceptr address = 0;

  pinned[0] = 1;
  Gate gate(stream);
  CHECK(cuMemcpyHtoDAsync(values, pinned, kBytes, stream));
  pinned[0] = 2;
  gate.open();
  CHECK(cuStreamSynchronize(stream));
  observe("a pinned source is read when the copy runs", first_value(values) == 2);
  CHECK(program::spin(stream, 20000));
  CHECK(cuMemcpyHtoDAsync(values, pageable.data(), kBytes, stream));
  pageable[0] = 3;
  CHECK(cuMemcpyDtoHAsync(pageable.data() + 1, values, 4, stream));
  observe("a pageable source is read, and a destination written, during the call", pageable[1] == 1,
          cuStreamQuery(stream));
  CHECK(program::spin(stream, 20000));
  CHECK(cuMemFree(program::device_memory(8)));
  observe("cuMemFree waits for other streams", cuStreamQuery(stream));

  OBSERVE("0 bytes", cuMemAlloc(&address, 0));
  OBSERVE("0 bytes", cuMemcpyDtoDAsync(0, 0, 0, stream));
  OBSERVE("too much", cuMemAlloc(&address, size_t{1} << 42));
  OBSERVE("inside an allocation", cuMemFree(values + 256));
  OBSERVE("past the end", cuMemsetD8Async(values, 0, kBytes + (4 << 20), stream));
  OBSERVE("pageable as device memory",
          cuMemcpyDtoDAsync(values, reinterpret_cast<CUdeviceptr>(pageable.data()), 4, stream));
  OBSERVE("pinned as device memory",
          cuMemcpyDtoDAsync(values, reinterpret_cast<CUdeviceptr>(pinned), 4, stream));
  OBSERVE("pageable", cuMemHostUnregister(pageable.data()));
  CHECK(cuMemHostRegister(pageable.data(), kBytes, 0));
  OBSERVE("twice", cuMemHostRegister(pageable.data(), kBytes, 0));
  CHECK(cuStreamSynchronize(stream));

  int on_stack = 0;
  for (const auto& [name, pointer] :
       {std::pair<std::string, const void*>{"device", reinterpret_cast<void*>(values + 8)},
        {"pinned", pinned},
        {"registered", pageable.data()},
        {"pageable", &on_stack}}) {
    int type = -1, ordinal = -1;
    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    void* data[] = {&type, &ordinal};
    const CUresult many = cuPointerGetAttributes(2, attributes, data, reinterpret_cast<CUdeviceptr>(pointer));
    int ignored = 0;
    const CUresult one =
        cuPointerGetAttribute(&ignored, attributes[0], reinterpret_cast<CUdeviceptr>(pointer));
    observe(name + " pointer: cuPointerGetAttributes, type, ordinal, cuPointerGetAttribute", many, type,
            ordinal, one);
  }
  CHECK(cuMemHostUnregister(pageable.data()));

  // Two rows of two floats, from rows of four.
  for (size_t i = 0; i < 8; ++i) pinned[i] = static_cast<float>(i);
  CUDA_MEMCPY2D rows{};
  rows.srcMemoryType = CU_MEMORYTYPE_HOST;
  rows.srcHost = pinned;
  rows.srcXInBytes = 4;
  rows.srcPitch = 16;
  rows.dstMemoryType = CU_MEMORYTYPE_DEVICE;
  rows.dstDevice = values;
  rows.dstPitch = rows.WidthInBytes = 8;
  rows.Height = 2;
  CHECK(cuMemcpy2D(&rows));
  observe("a 2D copy follows its pitches",
          program::read_device<float>(values, 4) == std::vector<float>{1, 2, 5, 6});

  CHECK(cuMemAllocAsync(&address, kBytes, stream));
  CHECK(cuMemsetD32Async(address, 0x40400000, 3, stream));
  CUdeviceptr to[] = {values, values + 8}, from[] = {address, reinterpret_cast<CUdeviceptr>(pinned + 7)};
  size_t sizes[] = {8, 4}, first_copy = 0;
  CUmemcpyAttributes order{};
  order.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
  OBSERVE("legacy stream", cuMemcpyBatchAsync(to, from, sizes, 2, &order, &first_copy, 1, nullptr));
  CHECK(cuMemcpyBatchAsync(to, from, sizes, 2, &order, &first_copy, 1, stream));
  CHECK(cuMemFreeAsync(address, stream));
  CHECK(cuStreamSynchronize(stream));
  observe("a batch copies from pool memory",
          program::read_device<float>(values, 4) == std::vector<float>{3, 3, 7, 6});
}

SCENARIO(modules) {
  program::use_device();
  const CUstream stream = program::make_stream();
  CUmodule module = nullptr;
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
  CUfunction function = program::kernel("test_add");
  const char* name = nullptr;
  size_t offset = 0, size = 0;
  int registers = 0;
  OBSERVE("no image", cuModuleLoadData(&module, "this is not an image"));
  OBSERVE("PTX of the future", cuModuleLoadData(&module, ".version 99.0\n.target sm_75\n.address_size 64\n"));
  CHECK(cuFuncGetParamInfo(function, 2, &offset, &size));
  observe("third parameter: offset, size", offset, size);
  OBSERVE("no parameters", cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr));
  function = program::kernel("test_noop");
  OBSERVE("empty grid", cuLaunchKernel(function, 0, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr));
  OBSERVE("big block", cuLaunchKernel(function, 1, 1, 1, 1025, 1, 1, 0, stream, nullptr, nullptr));
  OBSERVE("null function", cuLaunchKernel(nullptr, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr));

  CHECK(cuLibraryLoadData(&library, program::kernel_image(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  OBSERVE("unknown name", cuLibraryGetKernel(&kernel, library, "absent"));
  CHECK(cuLibraryGetKernel(&kernel, library, "test_noop"));
  CHECK(cuKernelGetName(&name, kernel));
  observe("a kernel has its name", std::strcmp(name, "test_noop") == 0);
  const auto as_function = reinterpret_cast<CUfunction>(kernel);
  OBSERVE("given a CUkernel", cuLaunchKernel(as_function, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr));
  OBSERVE("given a CUkernel", cuFuncGetName(&name, as_function));
  OBSERVE("given a CUkernel", cuFuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, as_function));
  OBSERVE("given a CUkernel", cuFuncGetParamInfo(as_function, 0, &offset, &size));
  OBSERVE("given a CUkernel", cuFuncGetModule(&module, as_function));
  OBSERVE("given a CUfunction", cuKernelGetName(&name, reinterpret_cast<CUkernel>(function)));
}
