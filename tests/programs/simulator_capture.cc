// Observes the rules of stream capture. See simulator_rules.cc.
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

#include "tests/programs/support/observe.h"

namespace {

using program::numbers;
using program::observe;

constexpr CUstreamCaptureMode kGlobal = CU_STREAM_CAPTURE_MODE_GLOBAL;
constexpr CUstreamCaptureMode kRelaxed = CU_STREAM_CAPTURE_MODE_RELAXED;
constexpr CUstreamCaptureMode kModes[] = {kGlobal, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, kRelaxed};

CUresult launch(CUfunction function, CUstream stream, unsigned blocks = 1) {
  return cuLaunchKernel(function, blocks, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr);
}

void on_another_thread(const std::function<void()>& work) {
  CUcontext context = nullptr;
  CHECK(cuCtxGetCurrent(&context));
  std::thread([&] {
    CHECK(cuCtxSetCurrent(context));
    work();
  }).join();
}

// What a call needs, made before the capture begins, and room for its results.
struct Props {
  explicit Props(unsigned flags = CU_STREAM_NON_BLOCKING) : stream(program::make_stream(flags)) {
    CHECK(cuEventRecord(done, other));
    CHECK(cuStreamSynchronize(other));
  }

  CUresult end() { return cuStreamEndCapture(stream, &ended); }

  // A status, or the error in asking for it.
  int status(CUstream of) {
    const CUresult result = cuStreamIsCapturing(of, &capture_status);
    return result == CUDA_SUCCESS ? int{capture_status} : int{result};
  }

  CUresult record() { return cuEventRecord(event, stream); }

  CUresult fork_to(CUstream to) {
    CHECK(record());
    return cuStreamWaitEvent(to, event, 0);
  }

  CUresult copy_batch(CUstream in) {
    CUdeviceptr to = memory, from = memory + 8;
    size_t bytes = 8, first = 0;
    CUmemcpyAttributes order{};
    order.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
    return cuMemcpyBatchAsync(&to, &from, &bytes, 1, &order, &first, 1, in);
  }

  CUstream stream, other = program::make_stream();
  CUevent done = program::make_event(), event = program::make_event();
  CUfunction noop = program::kernel("test_noop");
  static inline CUdeviceptr memory = 0;
  static inline void* pinned = nullptr;
  alignas(4096) static inline char pageable[4096];

  CUdeviceptr address = 0;
  void* pointer = nullptr;
  CUmodule module = nullptr;
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
  CUgraph graph = nullptr, ended = nullptr;
  CUgraphExec exec = nullptr;
  CUgraphExecUpdateResultInfo update{};
  CUstreamCaptureStatus capture_status{};
  CUcontext context = nullptr;
  const char* name = nullptr;
  unsigned long long id = 0;
  size_t size = 0;
  unsigned flags = 0;
  int number = 0;
  float time = 0;
};

void start() {
  program::use_device();
  Props::memory = program::device_memory(4096);
  Props::pinned = program::pinned_memory(4096);
  CHECK(program::noop(nullptr));
  CHECK(cuCtxSynchronize());
}

struct Case {
  const char* name;
  CUresult (*call)(Props&);
  void (*prepare)(Props&) = [](Props&) {};
};

#define CALL(...) []([[maybe_unused]] Props& p) { return __VA_ARGS__; }
#define FIRST(...) [](Props& p) { CHECK(__VA_ARGS__); }

constexpr const char* kTinyModule =
    ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry tiny() { ret; }\n";

CUresult load_library(Props& p) {
  return cuLibraryLoadData(&p.library, kTinyModule, nullptr, nullptr, 0, nullptr, nullptr, 0);
}

void with_module(Props& p) { CHECK(cuModuleLoadData(&p.module, kTinyModule)); }

void with_kernel(Props& p) {
  CHECK(load_library(p));
  CHECK(cuLibraryGetKernel(&p.kernel, p.library, "tiny"));
}

void with_launched_kernel(Props& p) {
  with_kernel(p);
  CHECK(launch(reinterpret_cast<CUfunction>(p.kernel), p.other));
}

void with_exec(Props& p) {
  p.graph = program::capture(p.other, [&] { CHECK(launch(p.noop, p.other)); });
  p.exec = program::instantiate(p.graph);
}

void with_pool_memory(Props& p) {
  CHECK(cuMemAllocAsync(&p.address, 8, p.other));
  CHECK(cuStreamSynchronize(p.other));
}

CUresult pin(Props&) { return cuMemHostRegister(Props::pageable, sizeof Props::pageable, 0); }
void do_nothing(void*) {}

// None of these names the capturing stream.
const Case kCallsBeside[] = {
    {"cuMemAlloc", CALL(cuMemAlloc(&p.address, 8))},
    {"cuMemAllocManaged", CALL(cuMemAllocManaged(&p.address, 8, CU_MEM_ATTACH_GLOBAL))},
    {"cuMemFree", CALL(cuMemFree(p.address)), FIRST(cuMemAlloc(&p.address, 8))},
    {"cuMemFree of null", CALL(cuMemFree(0))},
    {"cuMemHostAlloc", CALL(cuMemHostAlloc(&p.pointer, 8, 0))},
    {"cuMemFreeHost", CALL(cuMemFreeHost(p.pointer)), FIRST(cuMemHostAlloc(&p.pointer, 8, 0))},
    {"cuMemHostRegister", pin},
    {"cuMemHostUnregister", CALL(cuMemHostUnregister(Props::pageable)), FIRST(pin(p))},
    {"cuMemAllocAsync", CALL(cuMemAllocAsync(&p.address, 8, p.other))},
    {"cuMemFreeAsync", CALL(cuMemFreeAsync(p.address, p.other)), with_pool_memory},
    {"cuMemGetInfo", CALL(cuMemGetInfo(&p.size, &p.size))},
    {"cuMemGetAddressRange", CALL(cuMemGetAddressRange(&p.address, &p.size, Props::memory))},
    {"cuPointerGetAttribute",
     CALL(cuPointerGetAttribute(&p.number, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, Props::memory))},
    {"cuMemcpyHtoD", CALL(cuMemcpyHtoD(Props::memory, Props::pageable, 8))},
    {"cuMemcpyDtoH", CALL(cuMemcpyDtoH(Props::pinned, Props::memory, 8))},
    {"cuMemcpyDtoD", CALL(cuMemcpyDtoD(Props::memory, Props::memory + 8, 8))},
    {"cuMemsetD8", CALL(cuMemsetD8(Props::memory, 0, 8))},
    {"cuMemcpyDtoHAsync, pinned", CALL(cuMemcpyDtoHAsync(Props::pinned, Props::memory, 8, p.other))},
    {"cuMemcpyDtoHAsync, pageable", CALL(cuMemcpyDtoHAsync(Props::pageable, Props::memory, 8, p.other))},
    {"cuEventCreate", CALL(cuEventCreate(&p.event, 0))},
    {"cuEventDestroy", CALL(cuEventDestroy(p.done))},
    {"cuEventRecord", CALL(cuEventRecord(p.event, p.other))},
    {"cuEventQuery", CALL(cuEventQuery(p.done))},
    {"cuEventQuery, never recorded", CALL(cuEventQuery(p.event))},
    {"cuEventSynchronize", CALL(cuEventSynchronize(p.done))},
    {"cuEventElapsedTime", CALL(cuEventElapsedTime(&p.time, p.done, p.done))},
    {"cuStreamCreate", CALL(cuStreamCreate(&p.other, CU_STREAM_NON_BLOCKING))},
    {"cuStreamDestroy", CALL(cuStreamDestroy(std::exchange(p.other, nullptr)))},
    {"cuStreamWaitEvent", CALL(cuStreamWaitEvent(p.other, p.done, 0))},
    {"cuStreamQuery", CALL(cuStreamQuery(p.other))},
    {"cuStreamSynchronize", CALL(cuStreamSynchronize(p.other))},
    {"cuStreamSynchronize, legacy", CALL(cuStreamSynchronize(nullptr))},
    {"cuCtxSynchronize", CALL(cuCtxSynchronize())},
    {"cuLaunchKernel", CALL(launch(p.noop, p.other))},
    {"cuLaunchKernel, legacy", CALL(launch(p.noop, nullptr))},
    {"cuLaunchKernel, not loaded yet", CALL(launch(reinterpret_cast<CUfunction>(p.kernel), p.other)),
     with_kernel},
    {"cuLaunchHostFunc", CALL(cuLaunchHostFunc(p.other, do_nothing, nullptr))},
    {"cuFuncGetName", CALL(cuFuncGetName(&p.name, p.noop))},
    {"cuModuleLoadData", CALL(cuModuleLoadData(&p.module, kTinyModule))},
    {"cuModuleGetFunction", CALL(cuModuleGetFunction(&p.noop, p.module, "tiny")), with_module},
    {"cuModuleUnload", CALL(cuModuleUnload(p.module)), with_module},
    {"cuLibraryLoadData", load_library},
    {"cuLibraryUnload", CALL(cuLibraryUnload(p.library)), with_launched_kernel},
    {"cuGraphInstantiate", CALL(cuGraphInstantiate(&p.exec, p.graph, 0)), with_exec},
    {"cuGraphUpload", CALL(cuGraphUpload(p.exec, p.other)), with_exec},
    {"cuGraphLaunch", CALL(cuGraphLaunch(p.exec, p.other)), with_exec},
    {"cuGraphExecUpdate", CALL(cuGraphExecUpdate(p.exec, p.graph, &p.update)), with_exec},
    {"cuGraphExecDestroy", CALL(cuGraphExecDestroy(p.exec)), with_exec},
    {"cuGraphDestroy", CALL(cuGraphDestroy(p.graph)), with_exec},
};

// "-" if all went well, and otherwise the results of the call and of ending the capture.
std::string try_beside(const Case& tried, CUstreamCaptureMode mode, bool same_thread,
                       CUstreamCaptureMode thread_mode) {
  Props p;
  tried.prepare(p);
  CHECK(cuStreamBeginCapture(p.stream, mode));
  CHECK(launch(p.noop, p.stream));
  CUresult result = CUDA_SUCCESS;
  const auto call = [&] {
    CHECK(cuThreadExchangeStreamCaptureMode(&thread_mode));
    result = tried.call(p);
    CHECK(cuThreadExchangeStreamCaptureMode(&thread_mode));
  };
  same_thread ? call() : on_another_thread(call);
  const CUresult ended = p.end();
  CHECK(cuCtxSynchronize());
  cuMemHostUnregister(Props::pageable);
  for (const CUstream stream : {p.stream, p.other}) {
    if (stream) cuStreamDestroy(stream);
  }
  return result == CUDA_SUCCESS && ended == CUDA_SUCCESS ? "-" : numbers(result) + "/" + numbers(ended);
}

CUresult capture_info(Props& p) {
  return cuStreamGetCaptureInfo(p.stream, &p.capture_status, nullptr, &p.graph, nullptr, nullptr, nullptr);
}

CUresult merge_captures(Props& p) {
  CHECK(cuStreamBeginCapture(p.other, kRelaxed));
  const CUresult result = p.fork_to(p.other);
  static int merges = 0;
  OBSERVE("the other stream of merge " + numbers(++merges), cuStreamEndCapture(p.other, &p.graph));
  return result;
}

CUresult end_on_another_thread(Props& p) {
  CUresult result = CUDA_SUCCESS;
  on_another_thread([&] { result = p.end(); });
  return result;
}

// Each of these names the capturing stream, or what was captured in it.
const Case kCallsWithin[] = {
    {"cuStreamQuery", CALL(cuStreamQuery(p.stream))},
    {"cuStreamSynchronize", CALL(cuStreamSynchronize(p.stream))},
    {"cuStreamBeginCapture", CALL(cuStreamBeginCapture(p.stream, kGlobal))},
    {"cuStreamGetId", CALL(cuStreamGetId(p.stream, &p.id))},
    {"cuStreamGetCtx", CALL(cuStreamGetCtx(p.stream, &p.context))},
    {"cuStreamGetDevice", CALL(cuStreamGetDevice(p.stream, &p.number))},
    {"cuStreamGetFlags", CALL(cuStreamGetFlags(p.stream, &p.flags))},
    {"cuStreamGetPriority", CALL(cuStreamGetPriority(p.stream, &p.number))},
    {"cuStreamAddCallback", CALL(cuStreamAddCallback(
                                p.stream, [](CUstream, CUresult, void*) {}, nullptr, 0))},
    {"cuLaunchHostFunc", CALL(cuLaunchHostFunc(p.stream, do_nothing, nullptr))},
    {"cuStreamWriteValue32", CALL(cuStreamWriteValue32(p.stream, Props::memory, 1, 0))},
    {"cuLaunchKernel, not loaded yet", CALL(launch(reinterpret_cast<CUfunction>(p.kernel), p.stream)),
     with_kernel},
    {"cuLaunchKernel, empty grid", CALL(launch(p.noop, p.stream, 0))},
    {"cuLaunchKernel, null function", CALL(launch(nullptr, p.stream))},
    {"cuGraphLaunch", CALL(cuGraphLaunch(p.exec, p.stream)), with_exec},
    {"cuGraphUpload", CALL(cuGraphUpload(p.exec, p.stream)), with_exec},
    {"cuMemcpyHtoDAsync, pageable", CALL(cuMemcpyHtoDAsync(Props::memory, Props::pageable, 8, p.stream))},
    {"cuMemcpyDtoHAsync, pageable", CALL(cuMemcpyDtoHAsync(Props::pageable, Props::memory, 8, p.stream))},
    {"cuMemcpyDtoDAsync, 0 bytes", CALL(cuMemcpyDtoDAsync(Props::memory, Props::memory + 8, 0, p.stream))},
    {"cuMemcpyDtoDAsync, null source", CALL(cuMemcpyDtoDAsync(Props::memory, 0, 8, p.stream))},
    {"cuMemsetD8Async, 0 bytes", CALL(cuMemsetD8Async(Props::memory, 0, 0, p.stream))},
    {"cuMemcpyBatchAsync", CALL(p.copy_batch(p.stream))},
    {"cuMemAllocAsync", CALL(cuMemAllocAsync(&p.address, 8, p.stream))},
    {"cuMemFreeAsync, allocated outside", CALL(cuMemFreeAsync(p.address, p.stream)), with_pool_memory},
    {"cuEventRecord, external", CALL(cuEventRecordWithFlags(p.event, p.stream, CU_EVENT_RECORD_EXTERNAL))},
    {"cuStreamWaitEvent, uncaptured", CALL(cuStreamWaitEvent(p.stream, p.done, 0))},
    {"cuStreamWaitEvent, never recorded", CALL(cuStreamWaitEvent(p.stream, p.event, 0))},
    {"cuStreamWaitEvent, external", CALL(cuStreamWaitEvent(p.stream, p.done, CU_EVENT_WAIT_EXTERNAL))},
    {"cuEventQuery, captured", CALL(p.record(), cuEventQuery(p.event))},
    {"cuEventSynchronize, captured", CALL(p.record(), cuEventSynchronize(p.event))},
    {"cuEventElapsedTime, captured", CALL(p.record(), cuEventElapsedTime(&p.time, p.done, p.event))},
    {"cuEventDestroy, captured", CALL(p.record(), cuEventDestroy(p.event))},
    {"a fork with no work", CALL(p.fork_to(p.other))},
    {"a fork that is not joined", CALL(p.fork_to(p.other), launch(p.noop, p.other))},
    {"a fork to the legacy stream", CALL(p.fork_to(CU_STREAM_LEGACY))},
    {"cuStreamDestroy, forked", CALL(p.fork_to(p.other), cuStreamDestroy(p.other))},
    {"cuStreamEndCapture, forked", CALL(p.fork_to(p.other), cuStreamEndCapture(p.other, &p.graph))},
    {"cuGraphGetNodes of the capture", CALL(capture_info(p), cuGraphGetNodes(p.graph, nullptr, &p.size))},
    {"cuGraphClone of the capture", CALL(capture_info(p), cuGraphClone(&p.graph, p.graph))},
    {"merging two captures", merge_captures},
    {"cuStreamEndCapture, another thread", end_on_another_thread},
};

// While a blocking stream captures.
const Case kCallsOnLegacy[] = {
    {"cuLaunchKernel", CALL(launch(p.noop, nullptr))},
    {"cuMemcpyDtoH", CALL(cuMemcpyDtoH(Props::pinned, Props::memory, 8))},
    {"cuEventRecord", CALL(cuEventRecord(p.event, nullptr))},
    {"cuStreamWaitEvent", CALL(cuStreamWaitEvent(nullptr, p.done, 0))},
    {"cuStreamQuery", CALL(cuStreamQuery(nullptr))},
    {"cuStreamSynchronize", CALL(cuStreamSynchronize(nullptr))},
    {"cuStreamIsCapturing", CALL(cuStreamIsCapturing(nullptr, &p.capture_status))},
    {"cuStreamGetCtx", CALL(cuStreamGetCtx(nullptr, &p.context))},
    {"cuStreamGetId", CALL(cuStreamGetId(nullptr, &p.id))},
    {"cuStreamBeginCapture", CALL(cuStreamBeginCapture(nullptr, kGlobal))},
};

const Case kCallsAfterInvalidation[] = {
    {"cuLaunchKernel", CALL(launch(p.noop, p.stream))},
    {"cuMemcpyDtoDAsync", CALL(cuMemcpyDtoDAsync(Props::memory, Props::memory + 8, 8, p.stream))},
    {"cuEventRecord", CALL(p.record())},
    {"cuStreamWaitEvent", CALL(cuStreamWaitEvent(p.stream, p.done, 0))},
    {"cuStreamQuery", CALL(cuStreamQuery(p.stream))},
    {"cuStreamSynchronize", CALL(cuStreamSynchronize(p.stream))},
    {"cuStreamGetCaptureInfo", capture_info},
    {"cuStreamBeginCapture", CALL(cuStreamBeginCapture(p.stream, kGlobal))},
    {"cuGraphLaunch", CALL(cuGraphLaunch(p.exec, p.stream)), with_exec},
    {"cuMemAlloc", CALL(cuMemAlloc(&p.address, 8))},
    {"cuEventQuery", CALL(cuEventQuery(p.done))},
    {"cuCtxSynchronize", CALL(cuCtxSynchronize())},
};

// The call's result, the capture's status, the result of ending it, and its nodes (one without the call).
std::string try_within(const Case& tried, CUstreamCaptureMode mode, unsigned flags, bool invalidated) {
  Props p(flags);
  tried.prepare(p);
  CHECK(cuStreamBeginCapture(p.stream, mode));
  CHECK(launch(p.noop, p.stream));
  if (invalidated) cuStreamQuery(p.stream);
  const CUresult result = tried.call(p);
  const int status = p.status(p.stream);
  const CUresult ended = p.end();
  size_t nodes = 0;
  if (ended == CUDA_SUCCESS) CHECK(cuGraphGetNodes(p.ended, nullptr, &nodes));
  return numbers(result, status, ended, nodes);
}

template <size_t count>
void try_each_within(const Case (&cases)[count], unsigned flags, bool invalidated = false) {
  start();
  for (const Case& tried : cases) {
    const std::string global = try_within(tried, kGlobal, flags, invalidated);
    program::observe_text(tried.name, global + " | " + try_within(tried, kRelaxed, flags, invalidated));
  }
}

struct Log {
  std::mutex mutex;
  std::vector<std::string> lines;
  std::thread::id thread;
};

}  // namespace

#undef CALL
#undef FIRST

// A group for each capture mode, from the capturing thread and then from another. In each, the three modes of
// the calling thread.
SCENARIO(calls_beside_a_capture) {
  start();
  for (const Case& tried : kCallsBeside) {
    std::string groups;
    for (const CUstreamCaptureMode mode : kModes) {
      for (const bool same_thread : {true, false}) {
        if (!groups.empty()) groups += " |";
        for (const auto thread_mode : kModes)
          groups += " " + try_beside(tried, mode, same_thread, thread_mode);
      }
    }
    program::observe_text(tried.name, groups.substr(1));
  }
}

// In global mode, and then in relaxed mode.
SCENARIO(calls_within_a_capture) { try_each_within(kCallsWithin, CU_STREAM_NON_BLOCKING); }
SCENARIO(calls_on_the_legacy_stream) { try_each_within(kCallsOnLegacy, CU_STREAM_DEFAULT); }
SCENARIO(calls_after_invalidation) { try_each_within(kCallsAfterInvalidation, CU_STREAM_NON_BLOCKING, true); }

SCENARIO(edges_of_a_capture) {
  start();
  Props p;
  OBSERVE("not capturing", cuStreamEndCapture(p.stream, &p.graph));
  OBSERVE("legacy stream", cuStreamBeginCapture(nullptr, kGlobal));
  OBSERVE("external, not capturing", cuEventRecordWithFlags(p.event, p.stream, CU_EVENT_RECORD_EXTERNAL));
  OBSERVE("external, not capturing", cuStreamWaitEvent(p.stream, p.done, CU_EVENT_WAIT_EXTERNAL));

  const auto capture_id = [&](CUstream of) {
    cuuint64_t id = 0;
    CHECK(cuStreamGetCaptureInfo(of, &p.capture_status, &id, &p.graph, nullptr, nullptr, nullptr));
    return id;
  };
  CHECK(cuStreamBeginCapture(p.stream, kGlobal));
  const cuuint64_t first = capture_id(p.stream);
  CHECK(p.fork_to(p.other));
  observe("a fork shares the id: status, same", p.status(p.other), capture_id(p.other) == first);
  CHECK(p.end());
  observe("the graph keeps its handle, and the fork ends too", p.ended == p.graph, p.status(p.other));

  CHECK(cuStreamBeginCapture(p.stream, kGlobal));
  cuStreamQuery(p.stream);
  observe("an invalidated capture still has an id", capture_id(p.stream) > first);
  p.ended = p.graph;
  const CUresult ended = p.end();
  observe("its end: result, graph is null, status", ended, p.ended == nullptr, p.status(p.stream));

  OBSERVE("captured earlier", cuEventQuery(p.event));
  OBSERVE("captured earlier", cuEventSynchronize(p.event));
  OBSERVE("captured earlier", cuStreamWaitEvent(p.other, p.event, 0));
  CHECK(p.record());
  OBSERVE("captured earlier, and recorded again", cuEventSynchronize(p.event));

  CHECK(cuStreamBeginCapture(p.stream, kGlobal));
  CHECK(cuStreamBeginCapture(p.other, kGlobal));
  cuMemAlloc(&p.address, 8);
  observe("an unsafe call beside two captures: statuses", p.status(p.stream), p.status(p.other));
  p.end();
  cuStreamEndCapture(p.other, &p.graph);

  CHECK(cuStreamBeginCapture(p.stream, kGlobal));
  OBSERVE("null graph", cuStreamEndCapture(p.stream, nullptr));
  observe("status after that", p.status(p.stream));
  p.end();

  CHECK(cuStreamBeginCapture(p.stream, kGlobal));
  OBSERVE("capturing", cuStreamDestroy(p.stream));
  OBSERVE("after that", cuMemAlloc(&p.address, 8));
}

SCENARIO(log_callback) {
  start();
  static Log log;
  const auto hear = [](void*, CUlogLevel level, char* message, size_t length) {
    const std::lock_guard lock(log.mutex);
    log.lines.push_back(numbers(level) + " " + std::string(message, length));
    log.thread = std::this_thread::get_id();
  };
  CUlogsCallbackHandle handle = nullptr;
  OBSERVE("first", cuLogsRegisterCallback(hear, nullptr, &handle));
  const auto report = [](const std::string& name, CUresult result) {
    const std::lock_guard lock(log.mutex);
    observe(name + ": result, logged on this thread before it returned", result,
            !log.lines.empty() && log.thread == std::this_thread::get_id());
    for (const std::string& line : std::exchange(log.lines, {})) program::remark(name, line);
  };

  Props p;
  report("an invalid argument", cuMemAlloc(&p.address, 0));
  program::Gate gate(p.other);
  report("not ready", cuStreamQuery(p.other));
  gate.open();
  CHECK(cuStreamSynchronize(p.other));
  const auto during_capture = [&](const std::string& name, const std::function<CUresult()>& call) {
    CHECK(cuStreamBeginCapture(p.stream, kGlobal));
    report(name, call());
    report(name + ", then a launch", launch(p.noop, p.stream));
    report(name + ", then the end", p.end());
  };
  during_capture("an allocation", [&] { return cuMemAlloc(&p.address, 8); });
  during_capture("a query", [&] { return cuEventQuery(p.done); });
  during_capture("a synchronisation", [&] { return cuStreamSynchronize(p.stream); });
  during_capture("a wait", [&] { return cuStreamWaitEvent(p.stream, p.done, 0); });
  during_capture("a fork", [&] { return p.fork_to(p.other), launch(p.noop, p.other); });
  OBSERVE("last", cuLogsUnregisterCallback(handle));
  report("after unregistering", cuMemAlloc(&p.address, 0));
}
