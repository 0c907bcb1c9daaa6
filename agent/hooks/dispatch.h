// What all hooks share: the real function runs once with the same arguments, its result and errno come back
// unchanged, and no exception gets out.
#pragma once

#include <type_traits>

#include "agent/hooks/call.h"
#include "device/cuda/driver.h"

namespace cutap::agent {

// Catches only std::exception: a cancelled thread unwinds with something else, which must go on.
template <class Step>
[[gnu::always_inline]] inline void contain(Call& call, Step&& step) {
  try {
    step();
  } catch (const std::exception&) {
    call.agent().on_internal_error();
  }
}

template <class... Args>
std::optional<CUstream> stream_argument([[maybe_unused]] const Call& call, Args... args) {
  std::optional<CUstream> found;
  [[maybe_unused]] const auto look = [&]<class Arg>(Arg argument) {
    if constexpr (std::is_same_v<Arg, CUstream>) found = call.stream(argument);
    if constexpr (std::is_same_v<Arg, const CUlaunchConfig*>) {
      if (argument != nullptr) found = call.stream(argument->hStream);
    }
  };
  (look(args), ...);
  return found;
}

template <Area...>
struct AreaList {};
inline constexpr AreaList<Area::graphs, Area::launches, Area::copies, Area::nvtx, Area::activations>
    kAllAreas;

template <Area... Areas>
[[gnu::cold, gnu::noinline]] void report_failure(Call& call, CUresult result, std::optional<CUstream> stream,
                                                 AreaList<Areas...>) {
  const auto tell = [&]<class Class>(std::type_identity<Class>) {
    if constexpr (!std::is_void_v<Class>) contain(call, [&] { Class::failed(call, result, stream); });
  };
  (tell(std::type_identity<typename ErrorObserver<Areas>::type>{}), ...);
}

// Runs `real` inside the observers of `Outer` and the areas after it. `error` carries the application's errno
// past them, in both directions.
template <class Api, Area Outer, class... Args>
[[gnu::always_inline]] inline CUresult observe(Call& call, int& error, CUresult (*real)(Args...),
                                               Args... args) {
  if constexpr (Outer > Area::graphs) {
    *call.thread.errno_location = error;
    const CUresult result = real(args...);
    error = *call.thread.errno_location;
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY) [[unlikely]] {
      report_failure(call, result, stream_argument(call, args...), kAllAreas);
    }
    return result;
  } else {
    constexpr auto kInner = static_cast<Area>(static_cast<int>(Outer) + 1);
    using Class = typename Observer<Outer, Api>::type;
    if constexpr (std::is_void_v<Class>) {
      return observe<Api, kInner>(call, error, real, args...);
    } else {
      std::optional<Class> observer;
      contain(call, [&] { observer.emplace(call, args...); });
      const CUresult result = observe<Api, kInner>(call, error, real, args...);
      if (observer) contain(call, [&] { observer->after(result); });
      return result;
    }
  }
}

template <class Api, class... Args>
[[gnu::noinline]] CUresult dispatch(const char* name, bool per_thread, CUresult (*real)(Args...),
                                    Args... args) {
  ThreadState* thread = Agent::thread();
  // A driver that forwards to another, as WSL's does, comes back through here for the same call.
  if (thread == nullptr || thread->in_hook || device::OwnCalls::active()) [[unlikely]]
    return real(args...);

  struct Scope {
    ThreadState& state;
    int error;
    ~Scope() {
      state.in_hook = false;
      *state.errno_location = error;
    }
  } scope{*thread, *thread->errno_location};
  thread->in_hook = true;
  Call call{*thread, name, per_thread};
  contain(call, [&] { call.agent().on_driver_call(); });
  return observe<Api, Area::core>(call, scope.error, real, args...);
}

}  // namespace cutap::agent
