// A short cut past dispatch() for the commonest call: a known kernel, on a thread that has launched before,
// with no capture open and no subscriber. Then KernelLaunch would only count it. Include this after every
// area.
#pragma once

#include <cerrno>
#include <tuple>

#include "agent/hooks/dispatch.h"
#include "agent/hooks/launches.h"

namespace cutap::agent {

template <class Api, Area... Others>
inline constexpr bool kOnlyLaunchesObserve = (std::is_void_v<typename Observer<Others, Api>::type> && ...);

[[gnu::cold, gnu::noinline]] inline void report_failed_launch(Call call, CUresult result,
                                                              std::optional<CUstream> stream) {
  const int error = errno;
  report_failure(call, result, stream, kAllAreas);
  errno = error;
}

template <class Api, class... Args>
[[gnu::always_inline]] inline CUresult dispatch_launch(const char* name, bool per_thread,
                                                       CUresult (*real)(Args...), Args... args) {
  static_assert(
      kOnlyLaunchesObserve<Api, Area::core, Area::activations, Area::nvtx, Area::copies, Area::graphs>);
  ThreadState* thread = Agent::existing_thread();
  const LaunchingThread* launching = thread != nullptr ? thread->existing_local<LaunchingThread>() : nullptr;
  if (launching != nullptr && !thread->in_hook && !device::OwnCalls::active() &&
      !launching->part.subscribers.any() && !launching->captures.any_open()) [[likely]] {
    const uint32_t kernel = launching->part.kernels.find(std::get<CUfunction>(std::tuple(args...)));
    if (kernel != KernelTable::kUnknown) [[likely]] {
      thread->in_hook = true;
      const CUresult result = real(args...);
      if (result == CUDA_SUCCESS) [[likely]] {
        launching->part.kernels.on_launch(thread->writer, launching->lane, kernel);
      } else {
        const Call call{*thread, name, per_thread};
        report_failed_launch(call, result, stream_argument(call, args...));
      }
      thread->in_hook = false;
      return result;
    }
  }
  return dispatch<Api>(name, per_thread, real, args...);
}

}  // namespace cutap::agent
