#pragma once

#include <optional>
#include <string>

#include "exporters/report/gate.h"

namespace cutap::cli {

// --fail-on, checked before any work is done and applied after it.
class Verdict {
 public:
  // Throws Error for a kind that does not exist.
  explicit Verdict(const std::optional<std::string>& fail_on);

  // Returns the exit status, and says why if it is not zero.
  int on(const report::Report& report) const;

 private:
  std::optional<report::Gate> gate_;
};

}  // namespace cutap::cli
