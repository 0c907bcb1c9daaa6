#include "record/catalog.h"

#include "schema_headers.inc"

namespace cutap::record {

std::span<const MetricInfo* const> metric_catalog() {
#define LABEL(...)
#define TEXT_LABEL(...)
#define COUNTER(id, ...) &metric::id,
#define GAUGE COUNTER
#define HISTOGRAM COUNTER
  static constexpr const MetricInfo* kAll[] = {
#include "schema_rows.inc"
  };
#undef LABEL
#undef TEXT_LABEL
#undef COUNTER
#undef GAUGE
#undef HISTOGRAM
  return kAll;
}

}  // namespace cutap::record
