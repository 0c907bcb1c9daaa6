#include "exporters/report/report.h"

namespace cutap::report {

void add_activations(Snapshots, Report&) {}

}  // namespace cutap::report
