// Decides when to stop timing for a while, so that timing costs a bounded share of a long run.
#pragma once

#include <algorithm>
#include <cstdint>

namespace cutap::device::cupti {

/// A bucket of calls that may be timed. It starts full, so a short run or a burst is timed whole.
class Pacer {
 public:
  static constexpr double kBurst = 30'000;

  /// With 0, timing never stops.
  explicit Pacer(std::uint64_t calls_per_second) : rate_(static_cast<double>(calls_per_second)) {}

  /// Takes what has passed since the last step, and says whether to time until the next.
  bool step(std::uint64_t elapsed_ns, std::uint64_t timed_calls) {
    credit_ = std::min(
        credit_ + rate_ * static_cast<double>(elapsed_ns) / 1e9 - static_cast<double>(timed_calls), kBurst);
    return rate_ == 0 || credit_ >= 0;
  }

 private:
  const double rate_;
  double credit_ = kBurst;
};

}  // namespace cutap::device::cupti
