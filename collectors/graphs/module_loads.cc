#include "collectors/graphs/module_loads.h"

#include <algorithm>

namespace cutap {

using record::LateLoadRow;

ModuleLoads::ModuleLoads(record::Recorder& recorder, const WarmUp& warm_up)
    : recorder_(recorder), warm_up_(warm_up) {
  for (const LoadPhase phase : {LoadPhase::warm_up, LoadPhase::late}) {
    recorder.counter(metric::module_loads, phase);
    recorder.counter(metric::module_load_seconds, phase);
  }
}

void ModuleLoads::on_loaded(const char* call, Span span) {
  const LoadPhase phase = warm_up_.over(span.start_ns) ? LoadPhase::late : LoadPhase::warm_up;
  recorder_.counter(metric::module_loads, phase).add();
  recorder_.counter(metric::module_load_seconds, phase).add(span.duration_ns());
  record::Event event = span.event(record::EventKind::module_load);
  event.name = recorder_.intern(call);
  recorder_.emit(event);
  if (phase != LoadPhase::late) return;

  const Stack stack = Stack::here();
  const std::lock_guard lock(mutex_);
  auto place = std::find_if(places_.begin(), places_.end(),
                            [&](const Place& known) { return known.stack.frames == stack.frames; });
  if (place == places_.end()) {
    // One place more than there are rows, so that the record counts an overflow.
    if (places_.size() > LateLoadRow::kTable.capacity) return;
    place = places_.insert(place, {call, stack});
  }
  ++place->count;
  place->duration_ns += event.duration_ns;
  place->last_ns = span.end_ns;
}

void ModuleLoads::publish() {
  const std::lock_guard publishing(publishing_);
  std::unique_lock lock(mutex_);
  const std::vector<Place> places = places_;
  lock.unlock();

  for (size_t i = 0; i < places.size(); ++i) {
    if (i == rows_.size()) {
      LateLoadRow row{};
      record::set_text(row.call, places[i].call);
      record::set_text(row.stack, symbolised_lines(places[i].stack, sizeof row.stack));
      rows_.push_back(recorder_.append(row));
    }
    if (!rows_[i]) continue;
    record::store(rows_[i]->count, places[i].count);
    record::store(rows_[i]->duration_ns, places[i].duration_ns);
    record::store(rows_[i]->last_ns, places[i].last_ns);
  }
}

}  // namespace cutap
