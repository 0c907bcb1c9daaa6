// Declares the rows of the file named by CUTAP_SCHEMA, in namespace cutap:
//
//   LABEL(CaptureResult, "result", ok, failed)     an enum class; record::name_of() gives a value's text
//   TEXT_LABEL(TapName, "tap")                     TapName{recorder.intern(text)}
//   COUNTER(graph_captures, "cutap_graph_captures_total", "Help.", CaptureResult)    metric::graph_captures
//   GAUGE(id, "name", "Help.", Labels...)
//   HISTOGRAM(id, "name", "Help.", record::kDurationBounds, Labels...)
//
// Counters and histograms with "_seconds" in their names take nanoseconds. Gauges take what they export.
#include "record/metric.h"

#define LABEL(Type, name, ...)                \
  enum class Type : uint8_t { __VA_ARGS__ }; \
  constexpr record::LabelInfo label_info(Type) { return {name, #__VA_ARGS__}; }
#define TEXT_LABEL(Type, name) \
  struct Type {                \
    record::StringId id;       \
  };                           \
  constexpr record::LabelInfo label_info(Type) { return {name, nullptr}; }
#define CUTAP_METRIC(type, id, arguments, ...)                                                 \
  namespace metric {                                                                           \
  inline constexpr record::Metric<record::MetricType::type __VA_OPT__(, ) __VA_ARGS__> id arguments; \
  }
#define COUNTER(id, name, help, ...) CUTAP_METRIC(counter, id, (name, help), __VA_ARGS__)
#define GAUGE(id, name, help, ...) CUTAP_METRIC(gauge, id, (name, help), __VA_ARGS__)
#define HISTOGRAM(id, name, help, bounds, ...) CUTAP_METRIC(histogram, id, (name, help, bounds), __VA_ARGS__)

namespace cutap {
#include CUTAP_SCHEMA
}

#undef LABEL
#undef TEXT_LABEL
#undef CUTAP_METRIC
#undef COUNTER
#undef GAUGE
#undef HISTOGRAM
#undef CUTAP_SCHEMA
