#include "exporters/trace/follower.h"

#include <utility>

#include "record/folder.h"

namespace cutap::trace {

Follower::Follower(ChromeTrace& trace, std::string folder, std::string run)
    : trace_(trace), folder_(std::move(folder)), run_(std::move(run)) {}

std::chrono::milliseconds Follower::look(bool last) {
  const uint64_t before = trace_.events();
  for (const std::string& path : record::list_records(folder_)) {
    if (done_.contains(path)) continue;
    try {
      if (record::Snapshot::read(path, record::Depth::process).process().run == run_) {
        const record::Snapshot snapshot = record::Snapshot::read(path);
        trace_.add(snapshot, last || !snapshot.process().alive);
        if (snapshot.process().alive) continue;
      }
    } catch (const record::UnreadableRecord&) {
      // Pruned, or no record. The report names a damaged one.
    }
    done_.insert(path);
  }
  const bool filling_fast = trace_.events() - before > record::kFrequentEvents.capacity / 16;
  return std::chrono::milliseconds(filling_fast ? 0 : 10);
}

}  // namespace cutap::trace
