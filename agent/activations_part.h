// Wires the activation collector to the agent.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

#include "agent/agent.h"
#include "collectors/activations/activations.h"
#include "device/registry.h"

namespace cutap::agent {

// The stream captures that our hooks saw begin and that have not ended. These are followed even with no tap,
// since the first may be made in the middle of one.
class OpenCaptures {
 public:
  struct Capture {
    const void* stream = nullptr;
    const void* owner = nullptr;  // For a default stream, its thread; else null.
    uint64_t id = 0;
    const void* graph = nullptr;  // The program's own, if it gave one to capture into.
  };

  void add(const Capture& capture);
  std::optional<Capture> remove(const void* stream, const void* owner);
  bool has(uint64_t id) const;
  bool empty() const;

 private:
  mutable std::mutex mutex_;
  std::vector<Capture> captures_;
};

class ActivationsPart final : public Part {
 public:
  static constexpr PartId kId = PartId::activations;

  explicit ActivationsPart(Agent& agent) : agent_(agent) {}

  // Made on first use, so that a program with no tap has no activation metric.
  activations::Activations& collector();
  activations::Activations* existing_collector() const { return collector_.load(std::memory_order_acquire); }
  static activations::Activations* existing_collector(Agent& agent) {
    const auto* part = agent.existing_part<ActivationsPart>();
    return part != nullptr ? part->existing_collector() : nullptr;
  }

  device::Registry& devices() { return devices_; }
  OpenCaptures& open_captures() { return open_captures_; }

  void tick() override;
  void shutdown() override;

 private:
  activations::Config configure();

  Agent& agent_;
  device::Registry devices_;
  OpenCaptures open_captures_;
  std::mutex mutex_;
  std::atomic<activations::Activations*> collector_ = nullptr;
};

}  // namespace cutap::agent
