// What the rows of record/schema/*.def become. See record/schema/declare.inc for how to write a row.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>

#include "record/format.h"

namespace cutap::record {

struct LabelInfo {
  const char* name;
  const char* values;  // "ok, failed"; null where the value is any text.
};

struct MetricInfo {
  MetricType type;
  const char* name;
  const char* help;
  std::span<const LabelInfo> labels;
  std::span<const uint64_t> bounds;
};

template <class... Labels>
inline constexpr std::array<LabelInfo, sizeof...(Labels)> kLabelsOf{label_info(Labels{})...};

template <MetricType Type, class... Labels>
struct Metric : MetricInfo {
  static_assert(sizeof...(Labels) <= kMaxLabels);
  constexpr Metric(const char* metric_name, const char* text, std::span<const uint64_t> upper_bounds = {})
      : MetricInfo{Type, metric_name, text, kLabelsOf<Labels...>, upper_bounds} {}
};

// One value of a LabelInfo's list, less the underscore that ends a value spelt like a keyword. Empty past
// the last.
std::string_view label_value(const char* values, uint32_t index);

template <class Label>
requires std::is_enum_v<Label> std::string_view name_of(Label value) {
  return label_value(label_info(value).values, static_cast<uint32_t>(value));
}

// Bucket bounds in nanoseconds, from 10 microseconds to 10 seconds.
inline constexpr uint64_t kDurationBounds[] = {10'000,      100'000,       1'000'000,     10'000'000,
                                               100'000'000, 1'000'000'000, 10'000'000'000};

}  // namespace cutap::record
