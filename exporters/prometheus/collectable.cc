#include <algorithm>
#include <cstdlib>
#include <cutap/prometheus.hpp>
#include <mutex>
#include <unordered_set>

#include "exporters/prometheus/scrape.h"
#include "record/clock.h"
#include "record/folder.h"

namespace cutap {
namespace {

class FolderCollectable final : public prometheus::Collectable {
 public:
  explicit FolderCollectable(std::string folder) : folder_(std::move(folder)) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    const std::lock_guard lock(mutex_);
    exporters::Records records = read_headers();
    std::vector<record::Snapshot> headers = std::move(records.snapshots);
    records.snapshots.clear();
    retire_old(headers);
    for (const record::Snapshot& header : headers) records.read(header.path(), record::Depth::metrics);
    records.settle();
    return scrape::to_families(records);
  }

 private:
  // Of all the records but the retired. Forgets those that have been removed.
  exporters::Records read_headers() const {
    exporters::Records headers;
    std::unordered_set<std::string> still_there;
    still_there.reserve(retired_.size());
    for (const std::string& path : record::list_records(folder_)) {
      if (auto node = retired_.extract(path)) {
        still_there.insert(std::move(node));
      } else {
        headers.read(path, record::Depth::process);
      }
    }
    retired_ = std::move(still_there);
    return headers;
  }

  // Leaves the live, and as many of the recently ended as pruning would keep.
  void retire_old(std::vector<record::Snapshot>& headers) const {
    const auto ended =
        std::partition(headers.begin(), headers.end(), [](auto& one) { return one.process().alive; });
    std::sort(ended, headers.end(),
              [](auto& a, auto& b) { return a.process().last_seen_ns > b.process().last_seen_ns; });
    const int64_t now = record::now_ns();
    const size_t most = static_cast<size_t>(ended - headers.begin()) + record::Retention().max_count;
    while (!headers.empty() &&
           (headers.size() > most || !exporters::is_recent(headers.back().process(), now))) {
      retired_.insert(headers.back().path());
      headers.pop_back();
    }
  }

  const std::string folder_;
  mutable std::mutex mutex_;
  // Records that have left the scrape. An ended process cannot come back, so they are not opened again.
  mutable std::unordered_set<std::string> retired_;
};

}  // namespace

std::shared_ptr<prometheus::Collectable> make_collectable(std::string folder) {
  if (const char* chosen = std::getenv("CUTAP_DIR"); folder.empty() && chosen != nullptr) folder = chosen;
  return std::make_shared<FolderCollectable>(folder.empty() ? record::default_folder() : std::move(folder));
}

}  // namespace cutap
