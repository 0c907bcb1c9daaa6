#include "collectors/activations/slab.h"

#include <sys/mman.h>

#include <tuple>

namespace cutap::activations {

device::Error Slab::reserve(device::Device& device, Kind kind, uint64_t bytes, size_t most_blocks) {
  if (bytes == 0) return 0;
  Extents extents(bytes, most_blocks);
  bytes = extents.capacity();
  void* memory = nullptr;
  if (kind == Kind::device) {
    if (const device::Error error = device.allocate(bytes, memory)) return error;
  } else {
    // Host memory is ours and only lent to the driver, so packets stay readable when their context is
    // destroyed. Pinned pages are shared because fork() would otherwise copy every one of them.
    const int sharing = kind == Kind::pinned ? MAP_SHARED : MAP_PRIVATE;
    memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return device::error_no_memory;
    madvise(memory, bytes, MADV_HUGEPAGE);
    if (const device::Error error = kind == Kind::pinned ? device.pin(memory, bytes) : 0) {
      munmap(memory, bytes);
      return error;
    }
  }
  base_ = static_cast<std::byte*>(memory);
  kind_ = kind;
  extents_ = std::move(extents);
  return 0;
}

void Slab::release(device::Device& device) {
  if (base_ == nullptr) return;
  bool pinned = kind_ == Kind::pinned;
  if (const device::Device::Guard guard(device); guard) {
    if (kind_ == Kind::device) device.free(base_);
    if (pinned) {
      device.unpin(base_);
      pinned = device.is_pinned(base_, 1);
    }
  }
  if (pinned) {
    // If the program were given these addresses, the driver would send its copies to our old pages.
    std::ignore = mmap(base_, extents_.capacity(), PROT_NONE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  } else if (kind_ != Kind::device) {
    munmap(base_, extents_.capacity());
  }
  base_ = nullptr;
}

}  // namespace cutap::activations
