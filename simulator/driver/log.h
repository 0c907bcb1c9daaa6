// The driver's error log, which cuLogsRegisterCallback listens to.
#pragma once

#include "simulator/driver/refusal.h"

namespace cutap::simulator {

// Calls the listeners on this thread, so the simulator must be unlocked.
void log_refusal(const char* call, const Refusal& refusal);
// Null if the result is not one of CUDA's.
const char* result_name(CUresult result);

}  // namespace cutap::simulator
