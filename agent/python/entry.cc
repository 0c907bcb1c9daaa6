#include "agent/routes.h"

namespace cutap::agent {

void on_python_module_lookup(void* /*handle*/, const char* /*symbol*/) noexcept {}

}  // namespace cutap::agent
