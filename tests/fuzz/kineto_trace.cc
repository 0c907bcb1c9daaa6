// Links: cutap_cli
// Any bytes are either refused or give a report.
#include "cli/kineto_trace.h"

#include <string>

#include "cli/error.h"
#include "cli/kineto_analysis.h"
#include "exporters/report/report.h"
#include "record/snapshot.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace cutap;
  std::vector<char> text(size + cli::kTracePadding);
  std::copy_n(data, size, text.begin());
  cli::KinetoTrace trace;
  try {
    trace = cli::parse_kineto({text.data(), size});
  } catch (const cli::Error&) {
    return 0;
  }
  record::Recorder recorder;
  cli::record_trace(std::move(trace), recorder);
  const record::Snapshot snapshot = record::Snapshot::parse(recorder.bytes(), record::Depth::tables);
  const record::Snapshot* const only[] = {&snapshot};
  report::Report report{.source = report::Source::kineto};
  report::add_copies(only, report);
  return 0;
}
