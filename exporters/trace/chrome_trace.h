#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "record/snapshot.h"

namespace cutap::trace {

class ProcessTracks;

// Writes records' events in Chrome's trace format, in the dialect of PyTorch's profiler, which Perfetto and
// HolisticTraceAnalysis both read. It streams, so its memory does not grow with the trace.
class ChromeTrace {
 public:
  using Sink = std::function<void(std::string_view)>;

  // Times count from `origin_ns`, since a double cannot hold the microseconds since 1970 to the nanosecond.
  ChromeTrace(Sink sink, int64_t origin_ns);
  ChromeTrace(const ChromeTrace&) = delete;
  ChromeTrace& operator=(const ChromeTrace&) = delete;
  ~ChromeTrace();

  // Writes the events that no earlier snapshot of this process had. `last` says that no later one will come.
  void add(const record::Snapshot& snapshot, bool last);
  // Ends the JSON.
  void finish();

  uint64_t events() const { return events_; }
  // Overwritten before they were read, or dropped by CUPTI.
  uint64_t lost() const { return lost_; }

 private:
  uint32_t claim_pid(uint64_t wanted);

  Sink sink_;
  int64_t origin_ns_;
  std::map<uint64_t, std::unique_ptr<ProcessTracks>> processes_;  // By instance.
  std::set<uint32_t> pids_;
  std::set<std::string> ranks_;
  bool empty_ = true;
  uint64_t events_ = 0;
  uint64_t lost_ = 0;
};

}  // namespace cutap::trace
