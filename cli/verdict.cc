#include "cli/verdict.h"

#include "cli/commands.h"
#include "cli/error.h"
#include "cli/terminal.h"

namespace cutap::cli {

Verdict::Verdict(const std::optional<std::string>& fail_on) {
  try {
    if (fail_on) gate_.emplace(*fail_on);
  } catch (const std::invalid_argument& error) {
    throw Error(error.what());
  }
}

int Verdict::on(const report::Report& report) const {
  if (!gate_) return 0;
  std::string kinds;
  for (const std::string_view kind : gate_->tripped_by(report))
    kinds.append(kinds.empty() ? "" : ", ").append(kind);
  if (kinds.empty()) return 0;
  say("failing, since --fail-on found: " + kinds);
  return kExitFailed;
}

}  // namespace cutap::cli
