#include "exporters/report/report.h"

namespace cutap::report {

void add_graphs(Snapshots, Report&) {}

}  // namespace cutap::report
