#include "exporters/report/report.h"

namespace cutap::report {

void add_skips(Snapshots, Report&) {}

}  // namespace cutap::report
