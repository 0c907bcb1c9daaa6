#include "exporters/report/gate.h"

#include <algorithm>
#include <cctype>
#include <stdexcept>

namespace cutap::report {
namespace {

std::string gate_choices() {
  std::string list = "It takes a list of any, error, or these areas and kinds:";
  std::string_view area;
  for (const KindInfo& kind : all_kinds()) {
    list += kind.area == area ? ", " : "\n  " + std::string(kind.area) + ": ";
    list += kind.name;
    area = kind.area;
  }
  return list;
}

}  // namespace

Gate::Gate(std::string_view choices) {
  for (size_t at = 0; at < choices.size();) {
    const size_t end = std::min(choices.find_first_of(", \t\r\n", at), choices.size());
    if (end > at) choose(std::string(choices.substr(at, end - at)));
    at = end + 1;
  }
  if (chosen_.empty()) throw std::invalid_argument("--fail-on names no kind of finding. " + gate_choices());
  chosen_.push_back(Kind::nothing_observed);
  // Nor does the lack of a skip prove anything when PyTorch's decisions cannot be seen.
  const auto of_skips = [](Kind kind) { return info(kind).area == info(Kind::observer_off).area; };
  if (std::any_of(chosen_.begin(), chosen_.end(), of_skips)) chosen_.push_back(Kind::observer_off);
}

void Gate::choose(std::string choice) {
  const std::string typed = choice;
  for (char& c : choice) c = c == '-' ? '_' : static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  const size_t before = chosen_.size();
  for (const KindInfo& kind : all_kinds()) {
    if (choice == kind.name || choice == kind.area || choice == "any" ||
        (choice == "error" && kind.severity == Severity::error)) {
      chosen_.push_back(kind.kind);
    }
  }
  if (chosen_.size() == before) {
    throw std::invalid_argument("--fail-on does not know \"" + typed + "\". " + gate_choices());
  }
}

std::vector<std::string_view> Gate::tripped_by(const Report& report) const {
  std::vector<std::string_view> names;
  for (const Finding& finding : report.findings) {
    const std::string_view kind = info(finding.kind).name;
    if (std::count(chosen_.begin(), chosen_.end(), finding.kind) != 0 &&
        std::count(names.begin(), names.end(), kind) == 0) {
      names.push_back(kind);
    }
  }
  return names;
}

}  // namespace cutap::report
