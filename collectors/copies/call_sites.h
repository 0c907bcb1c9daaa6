// Where asynchronous copies of pageable memory come from.
#pragma once

#include <cstdint>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "collectors/graphs/stack.h"
#include "record/recorder.h"
#include "record/schema/copies.h"

namespace cutap::copies {

/// Sets a row's frames, innermost first, as far as they fit.
void name_site(record::Recorder& recorder, CopySiteRow& row, std::span<const std::string> frames);

/// Thread-safe. Walking a stack takes tens of microseconds, so only the first calls and then ten a second are
/// sampled.
class CallSites {
 public:
  explicit CallSites(record::Recorder& recorder) : recorder_(recorder) {}

  /// On the thread that made the call. Never waits.
  void sample(int64_t now_ns, uint64_t bytes, uint64_t host_ns);
  /// Gives new sites their frames' names. It reads files, so it is for one background thread.
  void name_new_sites();

 private:
  struct Site {
    uint64_t hash;
    Stack stack;
    CopySiteRow* row;
  };

  record::Recorder& recorder_;
  std::mutex mutex_;
  std::vector<Site> sites_;
  uint64_t samples_ = 0;
  int64_t last_sample_ns_ = 0;
  size_t named_ = 0;
};

}  // namespace cutap::copies
