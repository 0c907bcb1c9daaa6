#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "exporters/report/report.h"

namespace cutap::report {

// What --fail-on chose.
class Gate {
 public:
  // `choices` is a list, split at commas or spaces, of kinds, areas, "error" (every kind of that severity)
  // and "any". Throws std::invalid_argument, naming the choices, for anything else or for an empty list.
  explicit Gate(std::string_view choices);

  // The names of the chosen kinds that the report has, worst first. A report in which nothing was observed
  // proves nothing, and so trips every gate.
  std::vector<std::string_view> tripped_by(const Report& report) const;

 private:
  void choose(std::string choice);

  std::vector<Kind> chosen_;
};

}  // namespace cutap::report
