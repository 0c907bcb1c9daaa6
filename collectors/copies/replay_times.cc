#include "collectors/copies/replay_times.h"

#include <algorithm>
#include <vector>

namespace cutap::copies {
namespace {

constexpr size_t kMostOpenReplays = 16384;

}  // namespace

ReplayTimeRow* ReplayTimes::row_of(uint32_t graph) {
  if (const auto known = rows_.find(graph); known != rows_.end()) return known->second;
  if (graph != 0 && rows_.size() + 1 >= ReplayTimeRow::kTable.capacity) return row_of(0);
  ReplayTimeRow row{};
  row.graph = graph;
  return rows_[graph] = recorder_.append(row);
}

void ReplayTimes::add_replay(uint32_t graph, uint64_t duration_ns, record::Histogram durations) {
  durations.observe(duration_ns);
  ReplayTimeRow* row = row_of(graph);
  if (row == nullptr) return;
  record::add_alone(row->count, 1);
  record::add_alone(row->duration_ns, duration_ns);
  record::store(row->longest_ns, std::max(row->longest_ns, duration_ns));
}

void ReplayTimes::add_node(uint32_t graph, const Work& node, record::Histogram durations) {
  if (node.correlation == 0) return;
  Open& open =
      open_.try_emplace(node.correlation, Open{graph, node.start_ns, node.end_ns, durations}).first->second;
  open.start_ns = std::min(open.start_ns, node.start_ns);
  open.end_ns = std::max(open.end_ns, node.end_ns);
  if (open_.size() < kMostOpenReplays) return;
  std::vector<uint64_t> ends;
  ends.reserve(open_.size());
  for (const auto& [correlation, replay] : open_) ends.push_back(replay.end_ns);
  const auto middle = ends.begin() + kMostOpenReplays / 2;
  std::nth_element(ends.begin(), middle, ends.end());
  settle(*middle);
}

void ReplayTimes::settle(uint64_t horizon_ns) {
  std::erase_if(open_, [&](const auto& entry) {
    const Open& open = entry.second;
    if (open.end_ns > horizon_ns) return false;
    add_replay(open.graph, open.end_ns - open.start_ns, open.durations);
    return true;
  });
}

}  // namespace cutap::copies
