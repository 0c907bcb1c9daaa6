// Links: cutap_report cutap_scrape cutap_trace
// Any bytes are either refused, or give a scrape, a report and a trace. The seed is the version-1 fixture
// with each section cut to the rows that it uses, and a few events of each kind.
#include <prometheus/text_serializer.h>

#include <cstdint>

#include "exporters/prometheus/scrape.h"
#include "exporters/report/writers.h"
#include "exporters/trace/chrome_trace.h"
#include "record/snapshot.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace cutap;
  exporters::Records records;
  try {
    records.snapshots.push_back(record::Snapshot::parse(std::as_bytes(std::span(data, size))));
  } catch (const record::UnreadableRecord&) {
    return 0;
  }
  records.settle();
  prometheus::TextSerializer().Serialize(scrape::to_families(records));
  const report::Report report = report::build(records.pointers());
  report::to_json(report);
  report::to_text(report, {.colour = true, .columns = 80});
  trace::ChromeTrace trace([](std::string_view) {}, 0);
  trace.add(records.snapshots[0], true);
  trace.finish();
  return 0;
}
