#pragma once

#include "agent/hooks/call.h"

namespace cutap::agent {

struct OrderExitHandler {
  OrderExitHandler(Call&, unsigned) {}
  // The outermost observer, so also after CUPTI has been loaded and has registered its own handlers.
  void after(CUresult result) {
    static std::atomic<bool> registered = false;
    if (result == CUDA_SUCCESS && !registered.exchange(true)) Agent::register_exit_handler();
  }
};
CUTAP_OBSERVE(core, cuInit, OrderExitHandler)

}  // namespace cutap::agent
