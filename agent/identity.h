#pragma once

#include "agent/settings.h"
#include "record/recorder.h"

namespace cutap::agent {

// The labels that this process goes by.
record::Identity identify(const Settings& settings);

}  // namespace cutap::agent
