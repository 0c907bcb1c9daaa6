// cutap's metrics for an application that already has a prometheus-cpp Exposer. Link cutap::prometheus.
//
//   auto records = cutap::make_collectable();  // The Exposer holds only a weak pointer, so keep this one.
//   exposer.RegisterCollectable(records);

#pragma once

#include <prometheus/collectable.h>
#include <prometheus/metric_family.h>

#include <memory>
#include <string>

namespace cutap {

// Gives what `cutap serve` gives: the metrics of every process with a record in `folder`, by default the
// one that CUTAP_DIR names. Any thread may collect. It starts no thread and prints nothing.
__attribute__((visibility("default"))) std::shared_ptr<prometheus::Collectable> make_collectable(
    std::string folder = "");

}  // namespace cutap
