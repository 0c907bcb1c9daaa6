#include "record/families.h"

#include <bit>
#include <cmath>

namespace cutap::record {
namespace {

void require_sound_metrics(bool sound) {
  if (!sound) throw UnreadableRecord("its metrics are damaged");
}

bool is_identifier(std::string_view name) {
  const auto letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  const auto allowed = [&](char c) { return letter(c) || c == '_' || (c >= '0' && c <= '9'); };
  return !name.empty() && name.size() <= 128 && letter(name[0]) &&
         std::all_of(name.begin(), name.end(), allowed);
}

Family decode_family(const Snapshot& snapshot, const MetricRow& row, const std::vector<Cell>& cells) {
  Family family;
  family.name = snapshot.text(row.name);
  family.help = snapshot.text(row.help);
  family.type = row.type;
  require_sound_metrics(is_identifier(family.name) && family.name.starts_with("cutap_"));
  require_sound_metrics(row.type >= MetricType::counter && row.type <= MetricType::histogram);
  require_sound_metrics(row.label_count <= kMaxLabels && row.divisor >= 1 && std::isfinite(row.divisor));
  for (size_t i = 0; i < row.label_count; ++i) {
    std::string name = snapshot.text(row.labels[i]);
    auto& names = family.label_names;
    require_sound_metrics(is_identifier(name) && name != "le" &&
                          std::count(names.begin(), names.end(), name) == 0);
    names.push_back(std::move(name));
  }
  require_sound_metrics(row.bound_count <= 64 && row.first_bound <= cells.size() &&
                        row.bound_count <= cells.size() - row.first_bound);
  for (size_t i = 0; i < row.bound_count; ++i) {
    const double bound = static_cast<double>(cells[row.first_bound + i].value) / row.divisor;
    require_sound_metrics(i == 0 || bound > family.bounds.back());
    family.bounds.push_back(bound);
  }
  return family;
}

}  // namespace

std::vector<Family> decode_families(const Snapshot& snapshot) {
  const auto metrics = snapshot.rows<MetricRow>();
  const auto cells = snapshot.rows<Cell>();
  uint64_t columns[kThreadColumns] = {};
  for (const ThreadRow& thread : snapshot.rows<ThreadRow>()) {
    for (size_t i = 0; i < kThreadColumns; ++i) columns[i] += thread.columns[i];
  }

  std::vector<Family> families;
  families.reserve(metrics.size());
  for (const MetricRow& row : metrics) families.push_back(decode_family(snapshot, row, cells));

  for (const SeriesRow& row : snapshot.rows<SeriesRow>()) {
    // The header is not read in one instant, so a series made just now can be ahead of its metric or cells.
    if (row.metric >= families.size()) continue;
    require_sound_metrics(row.column <= kThreadColumns);
    Family& family = families[row.metric];
    const double divisor = metrics[row.metric].divisor;
    Sample sample;
    sample.labels.reserve(family.label_names.size());
    for (size_t i = 0; i < family.label_names.size(); ++i)
      sample.labels.push_back(snapshot.text(row.labels[i]));
    if (family.type == MetricType::counter) {
      sample.value =
          static_cast<double>(row.value + (row.column != 0 ? columns[row.column - 1] : 0)) / divisor;
    } else if (family.type == MetricType::gauge) {
      sample.value = std::bit_cast<double>(row.value);
    } else {
      const size_t buckets = family.bounds.size() + 1;
      if (row.value >= cells.size() || cells.size() - row.value <= buckets) continue;
      for (size_t i = 0; i < buckets; ++i) sample.buckets.push_back(cells[row.value + i].value);
      sample.value = static_cast<double>(cells[row.value + buckets].value) / divisor;
    }
    family.samples.push_back(std::move(sample));
  }

  std::erase_if(families, [](const Family& family) { return family.samples.empty(); });
  for (Family& family : families) {
    auto& samples = family.samples;
    std::sort(samples.begin(), samples.end(), [](auto& a, auto& b) { return a.labels < b.labels; });
    require_sound_metrics(std::adjacent_find(samples.begin(), samples.end(), [](auto& a, auto& b) {
                            return a.labels == b.labels;
                          }) == samples.end());
  }
  std::sort(families.begin(), families.end(), [](auto& a, auto& b) { return a.name < b.name; });
  require_sound_metrics(std::adjacent_find(families.begin(), families.end(), [](auto& a, auto& b) {
                          return a.name == b.name;
                        }) == families.end());
  return families;
}

}  // namespace cutap::record
