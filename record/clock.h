#pragma once

#include <cstdint>
#include <ctime>

namespace cutap::record {

// Nanoseconds of CLOCK_REALTIME, which is CUPTI's clock too. It can step back: clamp differences at zero.
inline int64_t now_ns() {
  timespec time{};
  clock_gettime(CLOCK_REALTIME, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

}  // namespace cutap::record
