#include "collectors/activations/slab.h"

#include <sys/mman.h>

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
  if (const device::Device::Guard guard(device); guard) {
    if (kind_ == Kind::device) device.free(base_);
    if (kind_ == Kind::pinned) device.unpin(base_);
  }
  if (kind_ != Kind::device) munmap(base_, extents_.capacity());
  base_ = nullptr;
}

}  // namespace cutap::activations
