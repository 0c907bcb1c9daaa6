#pragma once

#include <cstddef>
#include <cstdint>

#include "collectors/activations/extents.h"
#include "device/device.h"

namespace cutap::activations {

// Memory reserved once and handed out in blocks. It has no destructor that frees it: freeing can wait for the
// whole device, so the owner chooses the moment and calls release().
class Slab {
 public:
  enum class Kind { device, pinned, pageable };

  // Needs a guard on the device.
  device::Error reserve(device::Device& device, Kind kind, uint64_t bytes, size_t most_blocks);
  // Takes its own guard. Does nothing the second time.
  void release(device::Device& device);

  std::byte* at(Block block) const { return base_ + block.offset; }
  Extents& extents() { return extents_; }
  const Extents& extents() const { return extents_; }

 private:
  std::byte* base_ = nullptr;
  Kind kind_ = Kind::pageable;
  Extents extents_;
};

}  // namespace cutap::activations
