// Events are for timelines only. Rings overwrite them, so no metric or finding may depend on one.
#pragma once

#include <cstdint>

#include "record/format.h"

namespace cutap::record {

// The numbers are stored: add, never renumber. Kinds from 128 go to the ring of rare events.
enum class EventKind : uint8_t {
  // Ranges on a host thread.
  replay = 1,       // id: the graph. amount: its kernel nodes.
  copy_call = 2,    // name: the driver call. amount: bytes.
  sync_call = 3,    // name: the driver call.
  tap = 4,          // name: the tap. amount: bytes.
  launch_call = 5,  // A kernel launch, at CUPTI level kernels only.
  // Ranges on a device's stream.
  device_copy = 32,  // name: as in "Memcpy DtoH (Device -> Pinned)". amount: bytes.
  device_kernel = 33,
  device_graph = 34,
  device_memset = 35,
  // A sampled value. name: what was sampled. amount: the value.
  sample = 64,
  // A stretch between the windows in which a busy process's device work is timed.
  timing_paused = 65,
  // Rare ranges on a host thread.
  capture = 128,
  instantiate = 129,
  update = 130,
  module_load = 131,
  // Rare moments. name: what happened.
  capture_failed = 160,
  skip = 161,
  nonfinite = 162,
  device_records_lost = 163,  // amount: how many.
};

constexpr bool is_rare(EventKind kind) { return static_cast<uint8_t>(kind) >= 128; }

inline constexpr uint8_t kOwnWork = 1;  // Event::flags: cutap's work, not the application's.

struct Event {
  uint64_t sequence = 0;  // Set by the ring: its first event is 1, and a gap means overwritten events.
  int64_t start_ns = 0;
  int64_t duration_ns = 0;
  uint64_t amount = 0;
  uint64_t correlation = 0;  // The same, and not zero, for a call and its device work.
  StringId name = StringId::none;
  uint32_t tid = 0;
  uint32_t stream = 0;
  uint32_t id = 0;
  uint32_t detail = 0;
  uint16_t device = 0;
  EventKind kind = EventKind::replay;
  uint8_t flags = 0;
};
static_assert(sizeof(Event) == 64);

inline constexpr TableSpec kFrequentEvents{"frequent_events", 4096};
inline constexpr TableSpec kRareEvents{"rare_events", 512};

}  // namespace cutap::record
