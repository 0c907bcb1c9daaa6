#include <algorithm>

#include "cli/commands.h"
#include "cli/error.h"
#include "cli/selection.h"
#include "cli/terminal.h"
#include "cli/trace_file.h"

namespace cutap::cli {

int trace_command(const Selection& selection, const std::string& output) {
  const exporters::Records records = read_selection(selection, record::Depth::events);
  for (const exporters::Unreadable& skipped : records.unreadable)
    say("skipped " + skipped.path + ": " + skipped.why);
  if (records.snapshots.empty()) {
    throw Error(
        "there is no record to trace; start the program with `cutap run`, or name its folder with --dir");
  }
  int64_t origin_ns = INT64_MAX;
  for (const record::Snapshot& snapshot : records.snapshots)
    origin_ns = std::min(origin_ns, snapshot.process().start_ns);
  TraceFile(output).write(origin_ns, [&](trace::ChromeTrace& trace) {
    for (const record::Snapshot& snapshot : records.snapshots) trace.add(snapshot, true);
  });
  return 0;
}

}  // namespace cutap::cli
