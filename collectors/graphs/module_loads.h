#pragma once

#include <mutex>
#include <vector>

#include "collectors/graphs/span.h"
#include "collectors/graphs/stack.h"
#include "collectors/graphs/warm_up.h"
#include "record/recorder.h"
#include "record/schema/graphs.h"

namespace cutap {

// Counts loads of GPU code, and keeps the places that load it after warm-up. Any thread may call anything.
class ModuleLoads {
 public:
  ModuleLoads(record::Recorder& recorder, const WarmUp& warm_up);

  // On the thread that loaded it.
  void on_loaded(const char* call, Span span);

  // Symbolises the new places and writes them all to the record. Slow, so not for the application's threads.
  void publish();

 private:
  struct Place {
    const char* call;
    Stack stack;
    uint64_t count = 0;
    int64_t duration_ns = 0;
    int64_t last_ns = 0;
  };

  record::Recorder& recorder_;
  const WarmUp& warm_up_;
  std::mutex mutex_;
  std::vector<Place> places_;
  std::mutex publishing_;
  std::vector<record::LateLoadRow*> rows_;  // One for each place; null if there was no room.
};

}  // namespace cutap
