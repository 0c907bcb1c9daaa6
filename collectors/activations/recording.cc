#include "collectors/activations/recording.h"

#include <algorithm>
#include <utility>

#include "collectors/activations/taps.h"

namespace cutap::activations {

Recording::~Recording() {
  finish();
  if (lost_track()) return;
  for (const Area& area : areas_) area.buffer->free_area(area.block);
}

// Returns where the slot's node is to write, unless it sets the slot's reason for dropping.
std::byte* Recording::place(Slot& slot, uint64_t bytes) {
  Buffer& buffer = *slot.target.buffer;
  const std::lock_guard lock(mutex_);
  if (finished_) {
    slot.drop = Drop::capture_invalid;
    return nullptr;
  }
  auto area =
      std::find_if(areas_.begin(), areas_.end(), [&](const Area& a) { return a.buffer.get() == &buffer; });
  if (area == areas_.end()) area = areas_.insert(area, {buffer.shared_from_this(), {}});
  slot.offset = area->block.bytes;
  slot.drop = buffer.grow_area(area->block, bytes);
  return buffer.staging(area->block) + slot.offset;
}

Outcome Recording::add(const Firing& firing, device::Stream stream) {
  Entry entry = {firing.tap, firing.steps, *firing.tensor, firing.meta, {}};
  std::vector<const void*> nodes;
  Outcome outcome = {.kind = Outcome::in_graph};
  for (const Target& target : firing.targets) {
    Slot& slot = entry.slots.emplace_back(Slot{target});
    device::Error error = 0;
    if (target.buffer == nullptr) {
      slot.drop = target.why_not;
    } else {
      const Shot shot = {.tensor = firing.tensor, .content = target.content};
      const uint64_t bytes = target.buffer->snapshot_bytes(shot);
      std::byte* destination = place(slot, bytes);
      if (!slot.drop && bytes != 0) {
        error = target.buffer->snapshot(shot, destination, stream, /*capturing=*/true);
        if (error != 0) slot.drop = Drop::device_error;
        if (const void* node = error == 0 ? device_.last_node(stream) : nullptr) nodes.push_back(node);
      }
    }
    if (slot.drop) outcome = Outcome::drop(*slot.drop, error);
  }
  Taps::mark_in_graph(*firing.tap);
  const std::lock_guard lock(mutex_);
  if (finished_) return Outcome::drop(Drop::capture_invalid);
  entries_.push_back(std::move(entry));
  nodes_.insert(nodes_.end(), nodes.begin(), nodes.end());
  return outcome;
}

std::vector<const void*> Recording::finish() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(finished_, true)) return {};
  for (const Area& area : areas_) {
    if (area.block.bytes != 0) area.buffer->finish_area();
  }
  return std::move(nodes_);
}

Recording::Scratch Recording::make_scratch() const {
  Scratch scratch;
  scratch.steps.resize(entries_.size());
  scratch.shots.reserve(entries_.size());
  return scratch;
}

void Recording::count_drop(const Slot& slot, Drop reason) {
  Buffer* buffer = slot.target.buffer;
  if (buffer == nullptr) {
    taps_.count_drops(reason, 1);
  } else if (!buffer->closed()) {
    buffer->count_drop(Outcome::drop(reason));
  }
}

void Recording::copy_out(device::Stream stream, Scratch& scratch, uint64_t spoilage_at_launch) {
  const bool seen_nonfinite = taps_.seen_nonfinite();
  const uint64_t first_order = taps_.next_orders(entries_.size());
  for (size_t i = 0; i < entries_.size(); ++i) {
    scratch.steps[i] = Taps::next_step(*entries_[i].tap, *entries_[i].steps);
    for (const Slot& slot : entries_[i].slots) {
      if (slot.drop && slot.target.schedule.due(scratch.steps[i], seen_nonfinite))
        count_drop(slot, *slot.drop);
    }
  }
  for (const Area& area : areas_) {
    scratch.shots.clear();
    for (size_t i = 0; i < entries_.size(); ++i) {
      const Entry& entry = entries_[i];
      for (const Slot& slot : entry.slots) {
        const Target& target = slot.target;
        if (target.buffer != area.buffer.get() || slot.drop) continue;
        if (!target.schedule.due(scratch.steps[i], seen_nonfinite)) continue;
        scratch.shots.push_back({.tap = entry.tap,
                                 .tensor = &entry.tensor,
                                 .step = scratch.steps[i],
                                 .order = first_order + i,
                                 .meta = entry.meta,
                                 .content = target.content,
                                 .counted = target.counted,
                                 .offset = slot.offset});
      }
    }
    if (scratch.shots.empty()) continue;
    area.buffer->copy_out(area.block, scratch.shots, stream, spoilage_, spoilage_at_launch);
  }
}

void Recording::drop_replay(Drop reason) {
  const bool seen_nonfinite = taps_.seen_nonfinite();
  for (const Entry& entry : entries_) {
    const uint64_t step = Taps::next_step(*entry.tap, *entry.steps);
    for (const Slot& slot : entry.slots) {
      if (slot.target.schedule.due(step, seen_nonfinite)) count_drop(slot, slot.drop.value_or(reason));
    }
  }
}

}  // namespace cutap::activations
