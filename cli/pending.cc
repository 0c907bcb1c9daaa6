#include "cli/commands.h"
#include "cli/error.h"

namespace cutap::cli {

int demo_command(const DemoOptions&) { throw Error("demo is not built yet"); }
int trace_command(const Selection&, const std::string&) { throw Error("trace is not built yet"); }
int top_command(const TopOptions&) { throw Error("top is not built yet"); }
int doctor_command() { throw Error("doctor is not built yet"); }
std::string reference_page() { throw Error("reference is not built yet"); }

}  // namespace cutap::cli
