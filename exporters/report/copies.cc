#include "exporters/report/report.h"

namespace cutap::report {

void add_copies(Snapshots, Report&) {}

}  // namespace cutap::report
