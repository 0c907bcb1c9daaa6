#include "agent/nvtx_part.h"

#include "device/cuda/driver.h"

namespace cutap::agent {

void NvtxPart::start(Agent& agent) {
  if (!nvtx::Timeline::has_tool()) return;
  const device::OwnCalls own;  // The tool may call the driver as it starts.
  auto& part = agent.part<NvtxPart>();
  part.timeline.open();
  part.opened_.store(true, std::memory_order_release);
  agent.recorder().set_listener(&part.timeline);
}

void NvtxPart::tick() {
  if (opened_.load(std::memory_order_acquire)) timeline.sample_copies();
}

void NvtxPart::begin_capture(const ThreadState& thread, CUstream stream) {
  end_capture(thread, stream);  // One that ended unseen, with its context.
  const uint64_t range = timeline.start(nvtx::Category::capture, "capture");
  const std::lock_guard lock(mutex_);
  captures_[capture_key(thread, stream)] = range;
}

void NvtxPart::end_capture(const ThreadState& thread, CUstream stream) {
  std::unique_lock lock(mutex_);
  const auto open = captures_.extract(capture_key(thread, stream));
  lock.unlock();
  if (open) timeline.end(open.mapped());
}

}  // namespace cutap::agent
