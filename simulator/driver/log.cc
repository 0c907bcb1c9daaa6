#include "simulator/driver/log.h"

#include <algorithm>
#include <list>
#include <mutex>
#include <vector>

#include "simulator/driver/entry.h"
#include "simulator/driver/machine.h"

namespace cutap::simulator {
namespace {

struct LogListener {
  CUlogsCallback callback;
  void* data;
};

struct LogListeners {
  std::mutex mutex;
  std::list<LogListener> all;  // a handle is an element's address
};

LogListeners& log_listeners() {
  static auto* listeners = new LogListeners;
  return *listeners;
}

void describe_result(CUresult result, const char** text) {
  at(text) = result_name(result);
  if (!*text) answer(CUDA_ERROR_INVALID_VALUE);
}

}  // namespace

const char* result_name(CUresult result) {
  if (result == CUDA_SUCCESS) return "CUDA_SUCCESS";
#define RESULT(name) \
  if (result == CUDA_ERROR_##name) return "CUDA_ERROR_" #name;
#include "simulator/driver/results.def"
#undef RESULT
  return nullptr;
}

void log_refusal(const char* call, const Refusal& refusal) {
  if (phase == Phase::forked) return;  // a thread that is gone may hold the lock
  std::vector<LogListener> listeners;
  {
    const std::lock_guard lock(log_listeners().mutex);
    listeners.assign(log_listeners().all.begin(), log_listeners().all.end());
  }
  if (listeners.empty()) return;
  const char* name = result_name(refusal.result);
  std::string lines[] = {refusal.reason, "Returning " + std::to_string(refusal.result) + " (" +
                                             (name ? name : "unknown") + ") from " + call};
  for (std::string& line : lines) {
    for (const LogListener& listener : listeners) {
      listener.callback(listener.data, CU_LOG_LEVEL_ERROR, line.data(), line.size());
    }
  }
}

CUSIM_EARLY_API(cuGetErrorName, 6000, , CUresult result, const char** name) { describe_result(result, name); }

CUSIM_EARLY_API(cuGetErrorString, 6000, , CUresult result, const char** text) {
  describe_result(result, text);
}

CUSIM_EARLY_API(cuLogsRegisterCallback, 12090, , CUlogsCallback callback, void* data,
                CUlogsCallbackHandle* handle) {
  require(callback != nullptr, "the callback is null");
  const std::lock_guard lock(log_listeners().mutex);
  log_listeners().all.push_back({callback, data});
  set_if_wanted(handle, reinterpret_cast<CUlogsCallbackHandle>(&log_listeners().all.back()));
}

CUSIM_EARLY_API(cuLogsUnregisterCallback, 12090, , CUlogsCallbackHandle handle) {
  const std::lock_guard lock(log_listeners().mutex);
  const auto is_it = [&](const LogListener& listener) {
    return &listener == static_cast<const void*>(handle);
  };
  require(log_listeners().all.remove_if(is_it) == 1, "no such log callback");
}

}  // namespace cutap::simulator
