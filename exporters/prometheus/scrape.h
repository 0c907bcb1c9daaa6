#pragma once

#include <prometheus/metric_family.h>

#include <span>
#include <vector>

#include "exporters/records.h"
#include "record/metric.h"

namespace cutap::scrape {

// The labels that every series of a process starts with.
inline constexpr const char* kProcessLabels[] = {"workload", "rank", "host", "process"};

// The metrics that are worked out here, since no process could write them about itself.
std::span<const record::MetricInfo* const> derived_metrics();

// A valid scrape with no duplicate series, whatever the records hold. The records must be settled.
std::vector<prometheus::MetricFamily> to_families(const exporters::Records& records);

}  // namespace cutap::scrape
