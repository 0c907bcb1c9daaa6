#pragma once

#include <span>

#include "record/metric.h"

namespace cutap::record {

// Every metric that this build's agent can write, for the reference page and the compatibility test.
std::span<const MetricInfo* const> metric_catalog();

}  // namespace cutap::record
