// Where asynchronous copies of pageable memory come from.
#pragma once

#include <atomic>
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
  struct Sample {
    uint64_t count = 1, bytes = 0, host_ns = 0;
  };

  explicit CallSites(record::Recorder& recorder) : recorder_(recorder) {}

  /// Whether to sample the call that was just made.
  bool due(int64_t now_ns);
  /// Neither of these waits: a sample that meets another is left out. The first takes this thread's stack.
  void add(const Sample& sample);
  void add(std::span<const std::string> frames, const Sample& sample);
  /// Gives new sites their frames' names. It reads files, so it is for one background thread.
  void name_new_sites();

 private:
  struct Site {
    uint64_t hash;
    Stack stack;  // Empty if the frames came with their names.
    CopySiteRow* row;
  };

  // Returns the row if it is new.
  CopySiteRow* count(uint64_t hash, const Stack& stack, const Sample& sample);

  record::Recorder& recorder_;
  std::atomic<uint64_t> samples_ = 0;
  std::atomic<int64_t> last_sample_ns_ = 0;
  std::mutex mutex_;
  std::vector<Site> sites_;
  size_t named_ = 0;
};

}  // namespace cutap::copies
