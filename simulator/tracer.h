// How the simulated libcupti attaches to the simulated libcuda. Nothing else uses this.
#pragma once

#include <cuda.h>

#include "simulator/control.h"

namespace cutap::simulator {

struct DriverCall {
  const char* symbol = nullptr;  // as exported: "cuMemcpyHtoDAsync_v2_ptsz"
  CUcontext context = nullptr;
  CUresult result = CUDA_SUCCESS;
  // The tracer's own. Work that the call submits carries its correlation.
  uint32_t correlation = 0;
  uint64_t start_ns = 0, subscriber_data = 0;
};

class Tracer {
 public:
  // On the calling thread, with the driver unlocked.
  virtual void enter(DriverCall& call) = 0;
  virtual void leave(DriverCall& call) = 0;
  // With the driver locked, so these never call out. A ticket of 0 means that the work is not traced.
  virtual uint64_t submitted(const Activity& activity) = 0;
  virtual void finished(uint64_t ticket, uint64_t start_ns, uint64_t end_ns) = 0;

 protected:
  ~Tracer() = default;
};

enum class Identified {
  context,
  device_of_context,
  stream,
  per_thread_stream,
  graph,
  graph_exec,
  graph_node
};

}  // namespace cutap::simulator

CUSIM_EXPORT void cusim_attach(cutap::simulator::Tracer* tracer);
// Counts a call, and returns the error that it must fail with, or 0.
CUSIM_EXPORT int cusim_admit(const char* name, const void* return_address);
CUSIM_EXPORT int64_t cusim_number(const char* variable);
CUSIM_EXPORT bool cusim_identify(cutap::simulator::Identified what, void* handle, uint64_t* id);
