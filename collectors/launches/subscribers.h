#pragma once

#include <cutap/graphs.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>

namespace cutap {

// Those who asked to be called around each launch. Any thread may call anything; a launch takes no lock.
class Subscribers {
 public:
  static constexpr size_t kSlots = 8;

  // One for each launching thread.
  struct Caller {
    std::array<uint64_t, kSlots> entered{};  // Only those who saw a launch enter see it exit.
    const void* calling = nullptr;  // Lets a callback end its subscription without waiting for itself.
  };

  bool any() const { return count_.load(std::memory_order_relaxed) != 0; }

  // Zero if every slot is taken.
  uint64_t add(cutap_launch_callback on_enter, cutap_launch_callback on_exit, void* user);
  // Waits for other threads to leave its callbacks. False if there is no such subscription.
  bool remove(uint64_t subscription, const Caller& caller);

  void enter(const cutap_launch& launch, Caller& caller);
  void exit(const cutap_launch& launch, Caller& caller);

 private:
  struct Slot {
    std::atomic<uint64_t> subscription = 0;
    std::atomic<uint32_t> callers = 0;
    bool taken = false;
    cutap_launch_callback on_enter = nullptr;
    cutap_launch_callback on_exit = nullptr;
    void* user = nullptr;
  };

  void call(size_t index, cutap_launch_callback Slot::*callback, const cutap_launch& launch, Caller& caller);

  std::atomic<uint32_t> count_ = 0;
  std::array<Slot, kSlots> slots_;
  std::mutex mutex_;
  uint64_t last_subscription_ = 0;
};

}  // namespace cutap
