// NVTX ranges for captures and for driver calls.
#pragma once

#include "agent/hooks/call.h"
#include "agent/nvtx_part.h"

namespace cutap::agent {

struct NvtxBeginCapture {
  NvtxBeginCapture(Call& hooked, CUstream given, auto...) : call(hooked), stream(given) {}
  void after(CUresult result) {
    NvtxPart* part = NvtxPart::running(call.agent());
    if (part != nullptr && result == CUDA_SUCCESS) part->begin_capture(call.thread, call.stream(stream));
  }
  Call& call;
  CUstream stream;
};
CUTAP_OBSERVE(nvtx, cuStreamBeginCapture, NvtxBeginCapture)
CUTAP_OBSERVE(nvtx, cuStreamBeginCaptureToGraph, NvtxBeginCapture)

// Before the call, since another thread may be given a destroyed stream's handle at once.
struct NvtxEndCapture {
  NvtxEndCapture(Call& call, CUstream stream, auto...) {
    if (NvtxPart* part = NvtxPart::running(call.agent())) part->end_capture(call.thread, call.stream(stream));
  }
  void after(CUresult) {}
};
CUTAP_OBSERVE(nvtx, cuStreamEndCapture, NvtxEndCapture)
CUTAP_OBSERVE(nvtx, cuStreamDestroy, NvtxEndCapture)

// A range that has the name of the driver call.
template <nvtx::Category Category>
struct NvtxCall : NvtxRange {
  explicit NvtxCall(Call& call, auto...) : NvtxRange(call.agent(), Category, call.name) {}
  void after(CUresult) {}
};
CUTAP_OBSERVE(nvtx, cuGraphInstantiate, NvtxCall<nvtx::Category::instantiate>)
CUTAP_OBSERVE(nvtx, cuGraphInstantiateWithFlags, NvtxCall<nvtx::Category::instantiate>)
CUTAP_OBSERVE(nvtx, cuGraphInstantiateWithParams, NvtxCall<nvtx::Category::instantiate>)
CUTAP_OBSERVE(nvtx, cuGraphExecUpdate, NvtxCall<nvtx::Category::instantiate>)
CUTAP_OBSERVE(nvtx, cuGraphLaunch, NvtxCall<nvtx::Category::replay>)
CUTAP_OBSERVE(nvtx, cuMemcpy, NvtxCall<nvtx::Category::copy>)
CUTAP_OBSERVE(nvtx, cuMemcpyAsync, NvtxCall<nvtx::Category::copy>)
CUTAP_OBSERVE(nvtx, cuMemcpyHtoD, NvtxCall<nvtx::Category::copy>)
CUTAP_OBSERVE(nvtx, cuMemcpyHtoDAsync, NvtxCall<nvtx::Category::copy>)
CUTAP_OBSERVE(nvtx, cuMemcpyDtoH, NvtxCall<nvtx::Category::copy>)
CUTAP_OBSERVE(nvtx, cuMemcpyDtoHAsync, NvtxCall<nvtx::Category::copy>)
CUTAP_OBSERVE(nvtx, cuMemcpyDtoD, NvtxCall<nvtx::Category::copy>)
CUTAP_OBSERVE(nvtx, cuMemcpyDtoDAsync, NvtxCall<nvtx::Category::copy>)
CUTAP_OBSERVE(nvtx, cuMemcpyPeer, NvtxCall<nvtx::Category::copy>)
CUTAP_OBSERVE(nvtx, cuMemcpyPeerAsync, NvtxCall<nvtx::Category::copy>)
CUTAP_OBSERVE(nvtx, cuMemcpy2D, NvtxCall<nvtx::Category::copy>)
CUTAP_OBSERVE(nvtx, cuMemcpy2DUnaligned, NvtxCall<nvtx::Category::copy>)
CUTAP_OBSERVE(nvtx, cuMemcpy2DAsync, NvtxCall<nvtx::Category::copy>)
CUTAP_OBSERVE(nvtx, cuMemcpy3D, NvtxCall<nvtx::Category::copy>)
CUTAP_OBSERVE(nvtx, cuMemcpy3DAsync, NvtxCall<nvtx::Category::copy>)
CUTAP_OBSERVE(nvtx, cuMemcpy3DPeer, NvtxCall<nvtx::Category::copy>)
CUTAP_OBSERVE(nvtx, cuMemcpy3DPeerAsync, NvtxCall<nvtx::Category::copy>)
CUTAP_OBSERVE(nvtx, cuMemcpyBatchAsync, NvtxCall<nvtx::Category::copy>)
CUTAP_OBSERVE(nvtx, cuMemcpy3DBatchAsync, NvtxCall<nvtx::Category::copy>)

}  // namespace cutap::agent
