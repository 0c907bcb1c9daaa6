#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "record/event.h"

namespace cutap::trace {

// Events that the ring lost, and about when they were written.
struct Gap {
  uint64_t events;
  int64_t start_ns;
  int64_t end_ns;
};

// How far one ring has been read, from one snapshot to the next.
class RingCursor {
 public:
  explicit RingCursor(int64_t start_ns) : reached_ns_(start_ns) {}

  // Appends the events of `ring` that are new, and the gaps before and among them. Unless this is the `last`
  // snapshot, an event that a thread is still writing holds back those after it, for one snapshot.
  void advance(std::span<const record::Event> ring, bool last, std::vector<record::Event>& events,
               std::vector<Gap>& gaps);

 private:
  uint64_t next_ = 1;
  uint64_t awaited_ = 0;
  int64_t reached_ns_;
};

}  // namespace cutap::trace
