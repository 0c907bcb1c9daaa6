#include "cli/kineto_source.h"

namespace cutap::cli {

void read_kineto(const std::string&, record::Recorder&) {}

}  // namespace cutap::cli
