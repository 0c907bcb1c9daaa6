#include "device/kernels/statistics.h"

#include <algorithm>
#include <cmath>

#include "device/kernels/arithmetic.h"

namespace cutap::kernels {
namespace {

constexpr double undefined_statistic = std::numeric_limits<double>::quiet_NaN();

}  // namespace

double Statistics::min() const { return finite() > 0 ? lowest : undefined_statistic; }

double Statistics::max() const { return finite() > 0 ? highest : undefined_statistic; }

double Statistics::absmax() const {
  return finite() > 0 ? std::max(std::fabs(lowest), std::fabs(highest)) : undefined_statistic;
}

// Both are held within the extremes, which rounding could otherwise pass, even into infinity.

double Statistics::mean() const {
  if (finite() == 0) return undefined_statistic;
  const auto count = static_cast<double>(finite());
  return std::min(std::max(sum / count + huge_sum / count * rescale, lowest), highest);
}

double Statistics::rms() const {
  if (finite() == 0) return undefined_statistic;
  const auto count = static_cast<double>(finite());
  const double root = std::hypot(std::sqrt(huge_squares / count) * rescale, std::sqrt(squares / count),
                                 std::sqrt(tiny_squares / count) / rescale);
  return root < absmax() ? root : absmax();
}

}  // namespace cutap::kernels
