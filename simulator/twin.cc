#include "simulator/twin.h"

#include <map>
#include <string>

namespace cutap::simulator {
namespace {

std::map<std::string, Twin>& twins_by_name() {
  static auto* twins = new std::map<std::string, Twin>;
  return *twins;
}

}  // namespace

bool add_twin(const char* kernel_name, Twin twin) {
  return twins_by_name().emplace(kernel_name, std::move(twin)).second;
}

const Twin* find_twin(const char* kernel_name) {
  const auto found = twins_by_name().find(kernel_name);
  return found == twins_by_name().end() ? nullptr : &found->second;
}

}  // namespace cutap::simulator
