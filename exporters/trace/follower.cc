#include "exporters/trace/follower.h"

#include <algorithm>
#include <utility>

#include "record/clock.h"
#include "record/folder.h"

namespace cutap::trace {
namespace {

// Not by its lock alone, which some sandboxes do not keep.
bool has_ended(const record::Process& process) {
  constexpr int64_t kLongestSilenceNs = 5'000'000'000;
  return !process.alive && (process.shut_down || record::now_ns() - process.last_seen_ns > kLongestSilenceNs);
}

}  // namespace

Follower::Follower(ChromeTrace& trace, std::string folder, std::string run)
    : trace_(trace), folder_(std::move(folder)), run_(std::move(run)) {}

std::chrono::milliseconds Follower::look(bool last) {
  const uint64_t before = trace_.events();
  for (const std::string& path : record::list_records(folder_)) {
    if (done_.contains(path)) continue;
    try {
      if (record::Snapshot::read(path, record::Depth::process).process().run == run_) {
        const record::Snapshot snapshot = record::Snapshot::read(path);
        const bool ended = has_ended(snapshot.process());
        trace_.add(snapshot, last || ended);
        if (!ended) continue;
      }
    } catch (const record::UnreadableRecord&) {
      // Pruned, or no record. The report names a damaged one.
    }
    done_.insert(path);
  }
  // CUPTI delivers in bursts, so one quiet look does not mean that the rush is over.
  constexpr std::chrono::microseconds kLongestPause{10'000}, kSlowing{100};
  const bool filling_fast = trace_.events() - before > record::kFrequentEvents.capacity / 8;
  pause_ = filling_fast ? std::chrono::microseconds(0) : std::min(pause_ + kSlowing, kLongestPause);
  return std::chrono::floor<std::chrono::milliseconds>(pause_);
}

}  // namespace cutap::trace
