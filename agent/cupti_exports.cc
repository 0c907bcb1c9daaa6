#include "agent/routes.h"

namespace cutap::agent {

void* cupti_replacement(const char* /*name*/, void* real) noexcept { return real; }

}  // namespace cutap::agent
