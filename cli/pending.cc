#include "cli/commands.h"
#include "cli/error.h"

namespace cutap::cli {

int trace_command(const Selection&, const std::string&) { throw Error("trace is not built yet"); }

}  // namespace cutap::cli
