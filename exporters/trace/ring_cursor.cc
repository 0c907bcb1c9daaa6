#include "exporters/trace/ring_cursor.h"

#include <algorithm>

namespace cutap::trace {
namespace {

// A record is not trusted, and sums of times must not overflow.
bool has_sound_times(const record::Event& event) {
  constexpr int64_t kLatest = INT64_MAX / 2;
  return event.start_ns > 0 && event.start_ns < kLatest && event.duration_ns >= 0 &&
         event.duration_ns < kLatest;
}

}  // namespace

void RingCursor::advance(std::span<const record::Event> ring, bool last, std::vector<record::Event>& events,
                         std::vector<Gap>& gaps) {
  for (const record::Event& event : ring) {
    if (event.sequence < next_ || !has_sound_times(event)) continue;
    // Device work is written long after it ran, so the ring is not in the order of time.
    const int64_t reached_ns = std::max(reached_ns_, event.start_ns + event.duration_ns);
    if (event.sequence > next_) {
      const bool overwritten = &event == ring.data();
      if (!overwritten && !last && awaited_ != next_) {
        awaited_ = next_;
        return;
      }
      gaps.push_back({event.sequence - next_, reached_ns_, std::max(reached_ns_, event.start_ns)});
    }
    events.push_back(event);
    next_ = event.sequence + 1;
    reached_ns_ = reached_ns;
  }
}

}  // namespace cutap::trace
