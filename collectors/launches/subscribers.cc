#include "collectors/launches/subscribers.h"

#include <chrono>
#include <thread>

namespace cutap {

uint64_t Subscribers::add(cutap_launch_callback on_enter, cutap_launch_callback on_exit, void* user) {
  const std::lock_guard lock(mutex_);
  for (Slot& slot : slots_) {
    if (slot.taken) continue;
    slot.taken = true;
    slot.on_enter = on_enter;
    slot.on_exit = on_exit;
    slot.user = user;
    slot.subscription.store(++last_subscription_);
    ++count_;
    return last_subscription_;
  }
  return 0;
}

bool Subscribers::remove(uint64_t subscription, const Caller& caller) {
  for (Slot& slot : slots_) {
    uint64_t expected = subscription;
    if (subscription == 0 || !slot.subscription.compare_exchange_strong(expected, 0)) continue;
    --count_;
    // call() announces itself and then checks, and this does the reverse, so one of them sees the other.
    const uint32_t own = caller.calling == &slot ? 1 : 0;
    while (slot.callers.load() > own) std::this_thread::sleep_for(std::chrono::microseconds(50));
    const std::lock_guard lock(mutex_);
    slot.taken = false;
    return true;
  }
  return false;
}

void Subscribers::enter(const cutap_launch& launch, Caller& caller) {
  for (size_t i = 0; i < kSlots; ++i) {
    caller.entered[i] = slots_[i].subscription.load(std::memory_order_relaxed);
    call(i, &Slot::on_enter, launch, caller);
  }
}

void Subscribers::exit(const cutap_launch& launch, Caller& caller) {
  for (size_t i = kSlots; i-- > 0;) call(i, &Slot::on_exit, launch, caller);
}

void Subscribers::call(size_t index, cutap_launch_callback Slot::*callback, const cutap_launch& launch,
                       Caller& caller) {
  if (caller.entered[index] == 0) return;
  Slot& slot = slots_[index];
  struct Calling {
    Slot& slot;
    Caller& caller;
    ~Calling() {
      caller.calling = nullptr;
      --slot.callers;
    }
  } const calling{slot, caller};
  ++slot.callers;
  caller.calling = &slot;
  if (slot.subscription.load() == caller.entered[index] && slot.*callback)
    (slot.*callback)(&launch, slot.user);
}

}  // namespace cutap
