#pragma once

#include <chrono>
#include <set>
#include <string>

#include "exporters/trace/chrome_trace.h"

namespace cutap::trace {

// Empties the rings of one run's processes into a trace, before they are overwritten.
class Follower {
 public:
  Follower(ChromeTrace& trace, std::string folder, std::string run);

  // Takes what is new, also from processes that have only just started. Returns how long to leave until the
  // next look.
  std::chrono::milliseconds look(bool last);

 private:
  ChromeTrace& trace_;
  const std::string folder_;
  const std::string run_;
  std::set<std::string> done_;  // Records of other runs, and of processes that have ended.
  std::chrono::microseconds pause_{0};
};

}  // namespace cutap::trace
