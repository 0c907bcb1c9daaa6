#include "agent/identity.h"

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <memory>

namespace cutap::agent {
namespace {

// A Python program goes by its script or module. No other argument is kept: they can hold secrets.
std::string program_name() {
  std::string program = program_invocation_short_name;
  if (!program.starts_with("python")) return program;
  char line[4096] = {};
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen("/proc/self/cmdline", "re"), std::fclose);
  const size_t size = file ? std::fread(line, 1, sizeof line - 1, file.get()) : 0;
  std::string_view previous = line;
  for (size_t at = previous.size() + 1; at < size; at += previous.size() + 1) {
    const std::string_view argument = line + at;
    const bool is_option = argument.starts_with('-');
    if (argument == "-" || (is_option && argument.find('c') != argument.npos)) break;
    if (!is_option && previous != "-X" && previous != "-W") {
      return std::string(argument.substr(argument.rfind('/') + 1));
    }
    previous = argument;
  }
  return program;
}

std::string launcher_rank() {
  for (const char* variable : {"RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID"}) {
    if (const char* value = std::getenv(variable); value != nullptr && *value != '\0') return value;
  }
  return "0";
}

}  // namespace

record::Identity identify(const Settings& settings) {
  const std::string& workload = settings.text(setting::workload);
  const std::string& rank = settings.text(setting::rank);
  return {workload.empty() ? program_name() : workload, rank.empty() ? launcher_rank() : rank,
          settings.text(setting::run)};
}

}  // namespace cutap::agent
