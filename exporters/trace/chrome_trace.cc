#include "exporters/trace/chrome_trace.h"

#include <fmt/core.h>

#include <charconv>
#include <utility>

#include "exporters/trace/process_tracks.h"

namespace cutap::trace {
namespace {

constexpr uint32_t kAboveEveryPid = 1U << 22;

}  // namespace

ChromeTrace::ChromeTrace(Sink sink, int64_t origin_ns) : sink_(std::move(sink)), origin_ns_(origin_ns) {
  sink_(fmt::format(
      R"({{"schemaVersion": 1, "displayTimeUnit": "ns", "baseTimeNanoseconds": {}, "traceEvents": [)",
      origin_ns));
}

ChromeTrace::~ChromeTrace() = default;

// Pids repeat among containers and after exec, and a device's tracks need one too.
uint32_t ChromeTrace::claim_pid(uint64_t wanted) {
  const bool usable =
      wanted != 0 && wanted < kAboveEveryPid && !pids_.contains(static_cast<uint32_t>(wanted));
  const uint32_t pid =
      usable ? static_cast<uint32_t>(wanted) : kAboveEveryPid + static_cast<uint32_t>(pids_.size());
  pids_.insert(pid);
  return pid;
}

void ChromeTrace::add(const record::Snapshot& snapshot, bool last) {
  const record::Process& process = snapshot.process();
  std::unique_ptr<ProcessTracks>& tracks = processes_[process.instance];
  if (!tracks) {
    tracks =
        std::make_unique<ProcessTracks>(process, origin_ns_, [this](uint64_t pid) { return claim_pid(pid); });
  }
  const Batch batch = tracks->take(snapshot, last);
  if (last) processes_.erase(process.instance);
  if (batch.json.empty()) return;
  ranks_.insert(process.rank);
  events_ += batch.events;
  lost_ += batch.lost;
  sink_(std::string_view(batch.json).substr(std::exchange(empty_, false) ? 1 : 0));
}

void ChromeTrace::finish() {
  sink_("\n]");
  if (ranks_.size() == 1) {
    const std::string& text = *ranks_.begin();
    uint32_t rank = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), rank);
    // HolisticTraceAnalysis misreads the rank without the space before it.
    if (error == std::errc() && *end == 0) sink_(fmt::format(R"(, "distributedInfo": {{"rank": {}}})", rank));
  }
  sink_("}\n");
}

}  // namespace cutap::trace
