// How a signal attaches to the hooks of agent/hooks/table.def.
//
//   struct CountLaunch {
//     CountLaunch(Call& call, CUgraphExec graph, CUstream stream);  // Before the real call, with its
//     arguments. void after(CUresult result);                                  // After it.
//   };
//   CUTAP_OBSERVE(graphs, cuGraphLaunch, CountLaunch)
//
// The class needs a constructor for each signature that the table lists under that name; one that ignores
// its arguments can take `(Call&, auto...)`. Use the macros in namespace cutap::agent, in
// agent/hooks/<area>.h. The Call outlives the observer. If the constructor throws, after() is not called.
// Areas nest in the order of Area, the last closest to the driver.
#pragma once

#include <cuda.h>

#include <optional>

#include "agent/agent.h"

namespace cutap::agent {

struct Call {
  ThreadState& thread;
  const char* name;  // Without a suffix for version or stream: "cuMemcpyHtoDAsync".
  bool per_thread;   // Whether a null stream is the per-thread default stream.

  Agent& agent() const { return thread.agent; }
  record::Recorder& recorder() const { return thread.agent.recorder(); }

  // A handle that means the same stream in any version of any call.
  CUstream stream(CUstream given) const {
    return given != nullptr ? given : per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
  }
};

enum class Area { core, activations, nvtx, copies, launches, graphs };

#define API(name, ...) struct api_##name;
#define HOOK(...)
#include "agent/hooks/table.def"
#undef API
#undef HOOK

template <Area, class Api>
struct Observer {
  using type = void;
};

template <Area>
struct ErrorObserver {
  using type = void;
};

#define CUTAP_OBSERVE(area, name, ...)      \
  template <>                               \
  struct Observer<Area::area, api_##name> { \
    using type = __VA_ARGS__;               \
  };

// For every hooked call that fails (CUDA_ERROR_NOT_READY is no failure), before any after(), calls
//   static void Class::failed(Call&, CUresult, std::optional<CUstream>)
// with Call::stream() of the call's stream, if it takes one.
#define CUTAP_OBSERVE_ERRORS(area, Class) \
  template <>                             \
  struct ErrorObserver<Area::area> {      \
    using type = Class;                   \
  };

}  // namespace cutap::agent
