#pragma once

#include <cmath>
#include <cstdint>

#include "record/clock.h"

namespace cutap::record {

struct MachineClocks {
  static int64_t ns() { return now_ns(); }
  static uint64_t ticks() {
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#else
    uint64_t count = 0;
    asm volatile("mrs %0, cntvct_el0" : "=r"(count));
    return count;
#endif
  }
};

// now_ns() for one thread, to within a microsecond and several times cheaper when it is read often. It counts
// the processor's ticks for up to 100 us past a true reading, and only while they have kept step with the
// clock.
template <class Clocks = MachineClocks>
class QuickClock {
 public:
  int64_t now_ns() {
    const uint64_t since = Clocks::ticks() - last_.ticks;
    if (since >= trusted_ticks_) return read_clock(last_.ticks + since);
    return last_.ns + static_cast<int64_t>(static_cast<double>(since) * ns_per_tick_);
  }

 private:
  struct Reading {
    int64_t ns = 0;
    uint64_t ticks = 0;
  };

  [[gnu::noinline]] int64_t read_clock(uint64_t ticks_before) {
    constexpr double kTrustedNs = 100'000, kInterruptedNs = 500, kLargestDrift = 0.002;
    constexpr int64_t kShortestBaselineNs = 1'000'000;
    last_ = {Clocks::ns(), Clocks::ticks()};
    if (const int64_t baseline = last_.ns - base_.ns; baseline >= kShortestBaselineNs || baseline < 0) {
      const double rate =
          static_cast<double>(baseline) / (static_cast<double>(last_.ticks - base_.ticks) + 1);
      in_step_ = std::abs(rate - ns_per_tick_) < rate * kLargestDrift;
      ns_per_tick_ = rate;
      base_ = last_;
    }
    const bool sharp = static_cast<double>(last_.ticks - ticks_before) * ns_per_tick_ < kInterruptedNs;
    trusted_ticks_ = in_step_ && sharp ? static_cast<uint64_t>(kTrustedNs / ns_per_tick_) : 0;
    return last_.ns;
  }

  Reading last_;
  uint64_t trusted_ticks_ = 0;
  double ns_per_tick_ = 0;
  Reading base_;  // Where the next measurement of the rate starts.
  bool in_step_ = false;
};

}  // namespace cutap::record
