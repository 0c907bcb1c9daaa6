// What copy and synchronisation calls ask for, and how long they keep the host.
#pragma once

#include <cstdint>

#include "collectors/copies/labels.h"
#include "record/recorder.h"

namespace cutap::copies {

struct Request {
  Route route;
  Place host;
  uint64_t bytes;
};

/// Thread-safe, and takes no lock once a series exists.
class HostCalls {
 public:
  explicit HostCalls(record::Recorder& recorder);

  /// One copy that a call asked for. A batch has many.
  void on_request(const Request& request);
  /// A call that made one copy and took `host_ns`. Returns whether it was an asynchronous one that used
  /// pageable memory.
  bool on_copy(const Request& request, bool asynchronous, uint64_t host_ns);
  void on_blocked(BlockingCall call, uint64_t host_ns);
  void set_observed(uint64_t elapsed_ns);

 private:
  record::Recorder& recorder_;
  CopyHabitsRow unrecorded_{};
  CopyHabitsRow* habits_;
};

}  // namespace cutap::copies
