// Puts a parsed trace through the collectors that a live process uses.
#pragma once

#include "cli/kineto_trace.h"
#include "record/recorder.h"

namespace cutap::cli {

void record_trace(KinetoTrace trace, record::Recorder& recorder);

}  // namespace cutap::cli
