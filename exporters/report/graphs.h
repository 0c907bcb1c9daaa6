// The parts of add_graphs().
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "exporters/report/report.h"
#include "record/schema/graphs.h"
#include "record/snapshot.h"

namespace cutap::report {

void add_capture_offences(Snapshots snapshots, Report& report);
void add_kernels(Snapshots snapshots, Report& report);

// A metric's total over all the processes.
double sum_of(Snapshots snapshots, const record::MetricInfo& metric,
              std::initializer_list<record::Snapshot::LabelPair> labels = {});
uint64_t count_of(Snapshots snapshots, const record::MetricInfo& metric,
                  std::initializer_list<record::Snapshot::LabelPair> labels = {});

std::vector<std::string> lines_of(std::string_view text);

}  // namespace cutap::report
