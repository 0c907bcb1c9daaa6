#include "cli/log_source.h"

namespace cutap::cli {

void read_log(const std::string&, record::Recorder&) {}

}  // namespace cutap::cli
