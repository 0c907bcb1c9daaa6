#include "agent/hooks/launches.h"

#include <cutap/graphs.h>

#include "agent/api/boundary.h"

cutap_status cutap_subscribe_launches(cutap_launch_callback on_enter, cutap_launch_callback on_exit,
                                      void* user, uint64_t* subscription) {
  using namespace cutap::agent;
  return api_call([&](Agent& agent) {
    if (subscription == nullptr) throw std::invalid_argument("give a place for the subscription");
    *subscription = agent.part<LaunchesPart>().subscribers.add(on_enter, on_exit, user);
    return *subscription != 0 ? CUTAP_OK : fail(CUTAP_OUT_OF_MEMORY, "eight subscriptions exist already");
  });
}

cutap_status cutap_unsubscribe_launches(uint64_t subscription) {
  using namespace cutap::agent;
  return api_call([&](Agent&) {
    ThreadState* thread = Agent::thread();
    if (thread == nullptr) throw std::bad_alloc();
    auto& launching = thread->local<LaunchingThread>();
    if (launching.part.subscribers.remove(subscription, launching.caller)) return CUTAP_OK;
    return fail(CUTAP_INVALID_ARGUMENT, "this process has no such subscription");
  });
}
