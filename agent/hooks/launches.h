// The observers of kernel launches, and of what else a launch-bound host thread spends its time on.
#pragma once

#include "agent/hooks/graphs_part.h"
#include "collectors/launches/kernel_table.h"
#include "collectors/launches/subscribers.h"

namespace cutap::agent {

class LaunchesPart : public Part {
 public:
  static constexpr PartId kId = PartId::launches;

  explicit LaunchesPart(Agent& agent);
  void tick() override { kernels.publish(); }
  void shutdown() override { kernels.publish(); }

  GraphsPart& graphs;
  Subscribers subscribers;
  const record::ThreadCounter tma_encodes;
  const record::ThreadCounter tma_encode_time;
  KernelTable kernels;
};

class LaunchingThread : public ThreadLocal {
 public:
  static constexpr PartId kId = PartId::launches;

  explicit LaunchingThread(ThreadState& thread);

  // The paths that a launch in steady state does not take.
  uint32_t add_kernel(CUfunction function);
  void announce(CUfunction function, const CUlaunchConfig& launch);
  void announce(CUgraphExec exec, CUstream stream);
  void announce_result(CUresult result);

  LaunchesPart& part;
  const Captures& captures;
  KernelTable::Lane& lane;
  Subscribers::Caller caller;

 private:
  record::Recorder& recorder_;
  cutap_launch announced_{};
  std::string announced_name_;
};

// From here on launches are observed, so their counters exist, at zero.
struct StartCounting {
  StartCounting(Call& call, unsigned) : call_(call) {}
  void after(CUresult result) {
    if (result == CUDA_SUCCESS) call_.agent().part<LaunchesPart>();
  }
  Call& call_;
};
CUTAP_OBSERVE(launches, cuInit, StartCounting)

class KernelLaunch {
 public:
  KernelLaunch(Call& call, CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
               unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream,
               void**, void** = nullptr)
      : KernelLaunch(call, function, stream) {
    if (announced_) [[unlikely]] {
      thread_.announce(
          function, {grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, call.stream(stream)});
    }
  }

  KernelLaunch(Call& call, const CUlaunchConfig* config, CUfunction function, void**, void**)
      : KernelLaunch(call, function, config != nullptr ? config->hStream : nullptr) {
    if (announced_) [[unlikely]] {
      CUlaunchConfig launch = config != nullptr ? *config : CUlaunchConfig{};
      launch.hStream = call.stream(stream_);
      thread_.announce(function, launch);
    }
  }

  void after(CUresult result) {
    if (result == CUDA_SUCCESS) [[likely]]
      count();
    if (announced_) [[unlikely]]
      thread_.announce_result(result);
  }

 private:
  KernelLaunch(Call& call, CUfunction function, CUstream stream)
      : call_(call),
        thread_(call.thread.local<LaunchingThread>()),
        function_(function),
        stream_(stream),
        announced_(thread_.part.subscribers.any()) {}

  void count() {
    if (thread_.captures.any_open() && on_work_beside_capture(call_, call_.stream(stream_))) [[unlikely]]
      return;
    const KernelTable& kernels = thread_.part.kernels;
    uint32_t kernel = kernels.find(function_);
    if (kernel == KernelTable::kUnknown) [[unlikely]]
      kernel = thread_.add_kernel(function_);
    kernels.on_launch(call_.thread.writer, thread_.lane, kernel);
  }

  Call& call_;
  LaunchingThread& thread_;
  CUfunction function_;
  CUstream stream_;
  bool announced_;
};
CUTAP_OBSERVE(launches, cuLaunchKernel, KernelLaunch)
CUTAP_OBSERVE(launches, cuLaunchKernelEx, KernelLaunch)
CUTAP_OBSERVE(launches, cuLaunchCooperativeKernel, KernelLaunch)

class AnnounceReplay {
 public:
  AnnounceReplay(Call& call, CUgraphExec exec, CUstream stream) {
    if (!call.agent().part<LaunchesPart>().subscribers.any()) [[likely]]
      return;
    thread_ = &call.thread.local<LaunchingThread>();
    thread_->announce(exec, call.stream(stream));
  }
  void after(CUresult result) {
    if (thread_ != nullptr) [[unlikely]]
      thread_->announce_result(result);
  }

 private:
  LaunchingThread* thread_ = nullptr;
};
CUTAP_OBSERVE(launches, cuGraphLaunch, AnnounceReplay)

// Before the call, since a freed handle can be reused at once; and after it, for those seen in between.
class ForgetFunctions {
 public:
  explicit ForgetFunctions(Call& call, auto) : kernels_(call.agent().part<LaunchesPart>().kernels) {
    kernels_.forget_functions();
  }
  void after(CUresult) { kernels_.forget_functions(); }

 private:
  KernelTable& kernels_;
};
CUTAP_OBSERVE(launches, cuModuleUnload, ForgetFunctions)
CUTAP_OBSERVE(launches, cuLibraryUnload, ForgetFunctions)
CUTAP_OBSERVE(launches, cuCtxDestroy, ForgetFunctions)
CUTAP_OBSERVE(launches, cuDevicePrimaryCtxReset, ForgetFunctions)

// Only the last release destroys the context, and some libraries release it after every operation.
struct ForgetFunctionsIfLast {
  ForgetFunctionsIfLast(Call& call, CUdevice device) : call_(call), device_(device) {}
  void after(CUresult result);
  Call& call_;
  CUdevice device_;
};
CUTAP_OBSERVE(launches, cuDevicePrimaryCtxRelease, ForgetFunctionsIfLast)

struct NoteLibraryKernel {
  NoteLibraryKernel(Call& call, CUkernel* kernel, CUlibrary, const char*) : call_(call), kernel_(kernel) {}
  void after(CUresult result) {
    if (result == CUDA_SUCCESS) call_.agent().part<LaunchesPart>().kernels.on_library_kernel(*kernel_);
  }
  Call& call_;
  CUkernel* kernel_;
};
CUTAP_OBSERVE(launches, cuLibraryGetKernel, NoteLibraryKernel)

class EncodeTensorMap {
 public:
  explicit EncodeTensorMap(Call& call, auto...) : call_(call), start_ns_(record::now_ns()) {}
  void after(CUresult result) {
    if (result != CUDA_SUCCESS) return;
    const Span span{start_ns_, record::now_ns()};
    const LaunchesPart& part = call_.agent().part<LaunchesPart>();
    call_.thread.writer.add(part.tma_encodes);
    call_.thread.writer.add(part.tma_encode_time, span.duration_ns());
  }

 private:
  Call& call_;
  int64_t start_ns_;
};
CUTAP_OBSERVE(launches, cuTensorMapEncodeTiled, EncodeTensorMap)
CUTAP_OBSERVE(launches, cuTensorMapEncodeIm2col, EncodeTensorMap)
CUTAP_OBSERVE(launches, cuTensorMapEncodeIm2colWide, EncodeTensorMap)

}  // namespace cutap::agent
