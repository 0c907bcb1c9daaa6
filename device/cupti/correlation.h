// Links a driver call to the device work that CUPTI reports for it later.
#pragma once

#include <cstdint>
#include <utility>

namespace cutap::device::cupti {

/// Shared by a thread's driver call and the CUPTI callback that runs inside it.
struct CallInProgress {
  std::uint32_t correlation;
  bool own;
};

[[gnu::tls_model("initial-exec")]] inline constinit thread_local CallInProgress call_in_progress{};

/// CUPTI's id for the copy or graph launch that this thread has just made; 0 without CUPTI.
inline std::uint32_t take_correlation() { return std::exchange(call_in_progress.correlation, 0); }

/// While one exists, this thread's copies are reported with `origin="cutap"`, on any stream.
class OwnCopies {
 public:
  OwnCopies() : outer_(std::exchange(call_in_progress.own, true)) {}
  ~OwnCopies() { call_in_progress.own = outer_; }
  OwnCopies(const OwnCopies&) = delete;
  OwnCopies& operator=(const OwnCopies&) = delete;

 private:
  bool outer_;
};

}  // namespace cutap::device::cupti
