#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace cutap::nvtx {

// What a tool gave for each name that was registered with it, by the name's address. It takes no lock.
template <size_t Capacity>
class NameCache {
 public:
  // Gives 0 if there is no room, or if another thread is still registering the name.
  template <class Register>
  uint64_t find(const char* name, Register&& register_name) {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    const size_t first = reinterpret_cast<uintptr_t>(name) * kGoldenRatio >> 32;
    for (size_t probe = 0; probe < std::min<size_t>(Capacity, 32); ++probe) {
      Slot& slot = slots_[(first + probe) % Capacity];
      const char* found = slot.name.load();
      if (found == nullptr && slot.name.compare_exchange_strong(found, name)) {
        return slot.value = register_name();
      }
      if (found == name) return slot.value;
    }
    return 0;
  }

 private:
  struct Slot {
    std::atomic<const char*> name = nullptr;
    std::atomic<uint64_t> value = 0;
  };

  std::array<Slot, Capacity> slots_;
};

}  // namespace cutap::nvtx
