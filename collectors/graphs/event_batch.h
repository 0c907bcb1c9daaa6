#pragma once

#include <array>
#include <atomic>

#include "record/recorder.h"

namespace cutap {

// Holds back frequent events that come in a burst, so that threads do not fight over the ring's cache lines.
// One thread adds and another flushes, and neither waits for the other.
class EventBatch {
 public:
  void add(record::Recorder& recorder, const record::Event& event) {
    constexpr uint64_t kBurstNs = 10'000;
    if (busy_.exchange(true, std::memory_order_acquire)) return recorder.emit(event);
    events_[size_++] = event;
    if (size_ == events_.size() || static_cast<uint64_t>(event.start_ns - emitted_ns_) >= kBurstNs) {
      emitted_ns_ = event.start_ns;
      emit(recorder);
    }
    busy_.store(false, std::memory_order_release);
  }

  void flush(record::Recorder& recorder) {
    if (busy_.exchange(true, std::memory_order_acquire)) return;
    emit(recorder);
    busy_.store(false, std::memory_order_release);
  }

 private:
  void emit(record::Recorder& recorder) {
    recorder.emit_all({events_.data(), size_});
    size_ = 0;
  }

  std::atomic<bool> busy_ = false;
  size_t size_ = 0;
  int64_t emitted_ns_ = 0;
  std::array<record::Event, 32> events_;
};

}  // namespace cutap
