#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "exporters/trace/ring_cursor.h"
#include "record/snapshot.h"

namespace cutap::trace {

struct Batch {
  std::string json;  // Trace events, each after a comma.
  uint64_t events = 0;
  uint64_t lost = 0;
};

// One process's part of a trace: a track for each host thread and each stream, and arrows between them.
class ProcessTracks {
 public:
  // Returns the pid asked for if the trace has not used it, and otherwise, or for 0, an unused one.
  using ClaimPid = std::function<uint32_t(uint64_t wanted)>;

  ProcessTracks(const record::Process& process, int64_t origin_ns, ClaimPid claim_pid);

  // What is new in the snapshot.
  Batch take(const record::Snapshot& snapshot, bool last);

 private:
  struct Track {
    uint32_t pid;
    uint32_t tid;
    bool operator<(const Track& other) const { return std::pair(pid, tid) < std::pair(other.pid, other.tid); }
  };
  struct ArrowEnd {
    Track track;
    int64_t time_ns;
    bool is_call;
  };

  void add_event(const record::Snapshot& snapshot, const record::Event& event);
  void add_pause(const record::Event& event);
  void add_gaps(const std::vector<Gap>& gaps, uint32_t tid, std::string_view track_name);
  void connect(uint64_t correlation, const ArrowEnd& end);
  Track thread_track(const record::Snapshot& snapshot, uint32_t tid);
  Track stream_track(uint16_t device, uint32_t stream);
  std::string graph_name(const record::Snapshot& snapshot, const record::Event& event);
  void describe(std::string_view what, Track track, std::string_view name);
  void write(char phase, Track track, int64_t time_ns, std::string_view members);

  const std::string title_;
  const int64_t origin_ns_;
  const ClaimPid claim_pid_;
  const uint32_t pid_;
  RingCursor frequent_;
  RingCursor rare_;
  int64_t paused_until_ns_ = 0;
  std::set<Track> named_;
  std::map<uint16_t, uint32_t> device_pids_;
  std::map<uint64_t, ArrowEnd> loose_ends_;           // By correlation.
  std::map<uint32_t, record::StringId> graph_names_;  // For one snapshot.
  Batch batch_;
};

}  // namespace cutap::trace
