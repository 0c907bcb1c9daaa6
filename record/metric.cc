#include "record/metric.h"

namespace cutap::record {

std::string_view label_value(const char* values, uint32_t index) {
  std::string_view rest = values;
  for (; index > 0; --index) {
    const size_t comma = rest.find(',');
    if (comma == std::string_view::npos) return {};
    rest.remove_prefix(comma + 1);
  }
  rest = rest.substr(0, rest.find(','));
  while (rest.starts_with(' ')) rest.remove_prefix(1);
  while (rest.ends_with(' ') || rest.ends_with('_')) rest.remove_suffix(1);
  return rest;
}

}  // namespace cutap::record
