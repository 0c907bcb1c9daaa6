// Counts every call to the simulated libraries, and makes chosen ones fail.
#pragma once

#include <string_view>

namespace cutap::simulator {

// Sets CUSIM_FAIL or CUSIM_FAIL_FROM. False for another variable or a bad value.
bool set_fault(std::string_view variable, std::string_view value);

}  // namespace cutap::simulator
