// The part that exists only under an NVTX tool. Without one, a range costs a load and a branch.
#pragma once

#include <cuda.h>

#include <map>
#include <mutex>
#include <utility>

#include "agent/agent.h"
#include "exporters/nvtx/timeline.h"

namespace cutap::agent {

class NvtxPart final : public Part {
 public:
  static constexpr PartId kId = PartId::nvtx;

  // Loads the tool, if there is one, so hold no lock.
  static void start(Agent& agent);
  // Null with no tool, and while it loads.
  static NvtxPart* running(Agent& agent) {
    auto* part = agent.existing_part<NvtxPart>();
    return part != nullptr && part->opened_.load(std::memory_order_acquire) ? part : nullptr;
  }

  explicit NvtxPart(Agent& agent) : timeline(agent.recorder()) {}
  void tick() override;
  void shutdown() override { tick(); }

  void begin_capture(const ThreadState& thread, CUstream stream);
  void end_capture(const ThreadState& thread, CUstream stream);

  nvtx::Timeline timeline;

 private:
  // The per-thread default stream has one handle for all threads.
  using CaptureKey = std::pair<CUstream, const ThreadState*>;
  static CaptureKey capture_key(const ThreadState& thread, CUstream stream) {
    return {stream, stream == CU_STREAM_PER_THREAD ? &thread : nullptr};
  }

  std::atomic<bool> opened_ = false;
  std::mutex mutex_;
  std::map<CaptureKey, uint64_t> captures_;
};

// A range on this thread for as long as it lives.
class NvtxRange {
 public:
  NvtxRange(Agent& agent, nvtx::Category category, const char* name) : part_(NvtxPart::running(agent)) {
    if (part_ != nullptr) [[unlikely]]
      part_->timeline.push(category, name);
  }
  NvtxRange(Agent& agent, nvtx::Category category, record::StringId name) : part_(NvtxPart::running(agent)) {
    if (part_ != nullptr) [[unlikely]]
      part_->timeline.push(category, agent.recorder().text(name).data());
  }
  ~NvtxRange() {
    if (part_ != nullptr) [[unlikely]]
      part_->timeline.pop();
  }
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;

 private:
  NvtxPart* const part_;
};

}  // namespace cutap::agent
