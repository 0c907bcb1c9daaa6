#include "exporters/trace/process_tracks.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <utility>

#include "record/schema/graphs.h"

namespace cutap::trace {
namespace {

using record::EventKind;

// No thread has these ids.
constexpr uint32_t kPausesTid = 0x7ffffffd, kFrequentGapsTid = 0x7ffffffe, kRareGapsTid = 0x7fffffff;
// Device work can be reported seconds after its call.
constexpr size_t kMostLooseEnds = size_t{1} << 17;

enum class Shape : uint8_t { host_range, device_range, mark, counter };

struct Look {
  EventKind kind;
  Shape shape;
  const char* category;
  const char* title;   // Comes before the event's own name, or a graph's.
  const char* amount;  // What Event::amount counts, if anything.
};

// Analysers go by the categories and the calls' names that PyTorch's profiler uses.
constexpr Look kLooks[] = {
    {EventKind::replay, Shape::host_range, "cuda_runtime", "cuGraphLaunch", "kernels"},
    {EventKind::copy_call, Shape::host_range, "cuda_runtime", "", "bytes requested"},
    {EventKind::sync_call, Shape::host_range, "cuda_runtime", "", nullptr},
    {EventKind::launch_call, Shape::host_range, "cuda_runtime", "", nullptr},
    {EventKind::module_load, Shape::host_range, "cuda_runtime", "", nullptr},
    {EventKind::tap, Shape::host_range, "cutap", "tap ", "tensor bytes"},
    {EventKind::capture, Shape::host_range, "cutap", "capture", nullptr},
    {EventKind::instantiate, Shape::host_range, "cutap", "instantiate ", "kernels"},
    {EventKind::update, Shape::host_range, "cutap", "update ", nullptr},
    {EventKind::device_copy, Shape::device_range, "gpu_memcpy", "", "bytes"},
    {EventKind::device_memset, Shape::device_range, "gpu_memset", "Memset (Device)", "bytes"},
    {EventKind::device_kernel, Shape::device_range, "kernel", "", nullptr},
    {EventKind::device_graph, Shape::device_range, "gpu_graph", "replay ", nullptr},
    {EventKind::sample, Shape::counter, "cutap", "", "value"},
    {EventKind::capture_failed, Shape::mark, "cutap", "capture failed: ", nullptr},
    {EventKind::skip, Shape::mark, "cutap", "", nullptr},
    {EventKind::nonfinite, Shape::mark, "cutap", "first NaN or Inf: ", "elements"},
    {EventKind::device_records_lost, Shape::mark, "lost", "CUPTI dropped device records", "events"},
};

// ASCII only, so that the file is safe to print too.
std::string json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

std::string microseconds(int64_t ns) {
  return fmt::format("{}{}.{:03}", ns < 0 ? "-" : "", std::abs(ns) / 1000, std::abs(ns) % 1000);
}

std::string arguments_of(const record::Event& event, const Look& look, const std::string& graph) {
  std::string members;
  const auto add = [&](std::string_view name, const auto& value) {
    members += fmt::format(R"({}"{}":{})", members.empty() ? "" : ",", name, value);
  };
  if (look.shape == Shape::device_range) {
    add("device", event.device);
    add("stream", event.stream);
  }
  if (event.correlation != 0) add("correlation", event.correlation);
  if (!graph.empty()) add("graph", json_string(graph));
  if (look.amount != nullptr) add(look.amount, event.amount);
  if (event.kind == EventKind::device_copy) {
    add("origin", (event.flags & record::kOwnWork) != 0 ? R"("cutap")" : R"("app")");
    add("memory bandwidth (GB/s)",
        event.duration_ns > 0 ? static_cast<double>(event.amount) / static_cast<double>(event.duration_ns)
                              : 0.0);
  }
  return members;
}

}  // namespace

ProcessTracks::ProcessTracks(const record::Process& process, int64_t origin_ns, ClaimPid claim_pid)
    : title_(fmt::format("{} rank {} (pid {})", process.workload, process.rank, process.pid)),
      origin_ns_(origin_ns),
      claim_pid_(std::move(claim_pid)),
      pid_(claim_pid_(process.pid)),
      frequent_(process.start_ns),
      rare_(process.start_ns) {}

Batch ProcessTracks::take(const record::Snapshot& snapshot, bool last) {
  std::vector<record::Event> events;
  std::vector<Gap> frequent_gaps;
  std::vector<Gap> rare_gaps;
  frequent_.advance(snapshot.frequent_events(), last, events, frequent_gaps);
  rare_.advance(snapshot.rare_events(), last, events, rare_gaps);
  if (events.empty()) return {};

  if (named_.empty()) describe("process_name", {pid_, pid_}, title_);
  graph_names_.clear();
  for (const record::GraphRow& graph : snapshot.rows<record::GraphRow>()) {
    if (graph.name != record::StringId::none) graph_names_[graph.id] = graph.name;
  }
  // So that a replay's arrow ends at its first node.
  std::stable_sort(events.begin(), events.end(), [](auto& a, auto& b) { return a.start_ns < b.start_ns; });
  for (const record::Event& event : events) add_event(snapshot, event);
  add_gaps(frequent_gaps, kFrequentGapsTid, "lost calls and device work");
  add_gaps(rare_gaps, kRareGapsTid, "lost captures and marks");
  return std::exchange(batch_, {});
}

void ProcessTracks::add_event(const record::Snapshot& snapshot, const record::Event& event) {
  if (event.kind == EventKind::timing_paused) return add_pause(event);
  const Look* look =
      std::find_if(std::begin(kLooks), std::end(kLooks), [&](auto& one) { return one.kind == event.kind; });
  if (look == std::end(kLooks)) return;  // A later release's.
  ++batch_.events;
  if (event.kind == EventKind::device_records_lost) batch_.lost += event.amount;

  const std::string graph = event.id != 0 ? graph_name(snapshot, event) : "";
  std::string name = look->title;
  if (event.kind == EventKind::instantiate || event.kind == EventKind::update ||
      event.kind == EventKind::device_graph) {
    name += graph.empty() ? "graph" : graph;
  } else if (name.empty() || name.ends_with(' ')) {
    name += snapshot.text(event.name);
  }
  const std::string members = fmt::format(R"("cat":"{}","name":{},"args":{{{}}})", look->category,
                                          json_string(name), arguments_of(event, *look, graph));

  const bool on_device = look->shape == Shape::device_range;
  const Track track =
      on_device ? stream_track(event.device, event.stream) : thread_track(snapshot, event.tid);
  if (look->shape == Shape::counter) {
    write('C', track, event.start_ns, members);
  } else if (look->shape == Shape::mark) {
    write('i', track, event.start_ns, fmt::format(R"("s":"{}",{})", event.tid != 0 ? 't' : 'p', members));
  } else {
    write('X', track, event.start_ns,
          fmt::format(R"("dur":{},{})", microseconds(event.duration_ns), members));
    if (event.correlation != 0) connect(event.correlation, {track, event.start_ns, !on_device});
  }
}

void ProcessTracks::add_pause(const record::Event& event) {
  const Track track{pid_, kPausesTid};
  if (named_.insert(track).second) describe("thread_name", track, "untimed device work");
  // Each follows the one before, but their two clocks let them overlap a little, which viewers reject.
  const int64_t end_ns = event.start_ns + event.duration_ns;
  const int64_t start_ns = std::clamp(std::exchange(paused_until_ns_, end_ns), event.start_ns, end_ns);
  write('X', track, start_ns,
        fmt::format(R"json("dur":{},"cat":"paused","name":"not timed (--cupti-rate)","args":{{}})json",
                    microseconds(end_ns - start_ns)));
}

void ProcessTracks::add_gaps(const std::vector<Gap>& gaps, uint32_t tid, std::string_view track_name) {
  const Track track{pid_, tid};
  for (const Gap& gap : gaps) {
    if (named_.insert(track).second) describe("thread_name", track, track_name);
    write('X', track, gap.start_ns,
          fmt::format(R"("dur":{0},"cat":"lost","name":"{1} lost","args":{{"events":{1}}})",
                      microseconds(gap.end_ns - gap.start_ns), gap.events));
    batch_.lost += gap.events;
  }
}

// An arrow is written only once both its ends are, since viewers count a loose end as an error.
void ProcessTracks::connect(uint64_t correlation, const ArrowEnd& end) {
  const auto [found, is_new] = loose_ends_.try_emplace(correlation, end);
  if (is_new && loose_ends_.size() > kMostLooseEnds) loose_ends_.erase(loose_ends_.begin());
  if (is_new || found->second.is_call == end.is_call) return;

  const ArrowEnd& call = end.is_call ? end : found->second;
  const ArrowEnd& work = end.is_call ? found->second : end;
  // Unique in the whole trace, and below the 2^53 that JavaScript holds exactly.
  const uint64_t id = (uint64_t{pid_} << 30) + correlation % (uint64_t{1} << 30);
  const std::string members = fmt::format(R"("cat":"ac2g","name":"ac2g","id":{})", id);
  write('s', call.track, call.time_ns, members);
  write('f', work.track, work.time_ns, members + R"(,"bp":"e")");
  loose_ends_.erase(found);
}

ProcessTracks::Track ProcessTracks::thread_track(const record::Snapshot& snapshot, uint32_t tid) {
  const Track track{pid_, tid != 0 ? tid : pid_};
  if (!named_.insert(track).second) return track;
  for (const record::ThreadNameRow& thread : snapshot.rows<record::ThreadNameRow>()) {
    if (thread.tid == track.tid) describe("thread_name", track, record::text_of(thread.name));
  }
  return track;
}

ProcessTracks::Track ProcessTracks::stream_track(uint16_t device, uint32_t stream) {
  uint32_t& pid = device_pids_[device];
  if (pid == 0) {
    pid = claim_pid_(0);
    describe("process_name", {pid, stream}, fmt::format("GPU {} of {}", device, title_));
  }
  const Track track{pid, stream};
  if (named_.insert(track).second) describe("thread_name", track, fmt::format("stream {}", stream));
  return track;
}

std::string ProcessTracks::graph_name(const record::Snapshot& snapshot, const record::Event& event) {
  const bool names_graph = event.kind == EventKind::replay || event.kind == EventKind::update;
  if (names_graph && event.name != record::StringId::none) return snapshot.text(event.name);
  const auto found = graph_names_.find(event.id);
  return found != graph_names_.end() ? snapshot.text(found->second) : fmt::format("graph {}", event.id);
}

void ProcessTracks::describe(std::string_view what, Track track, std::string_view name) {
  write('M', track, origin_ns_, fmt::format(R"("name":"{}","args":{{"name":{}}})", what, json_string(name)));
}

void ProcessTracks::write(char phase, Track track, int64_t time_ns, std::string_view members) {
  batch_.json += fmt::format(",\n{{\"ph\":\"{}\",\"pid\":{},\"tid\":{},\"ts\":{},{}}}", phase, track.pid,
                             track.tid, microseconds(time_ns - origin_ns_), members);
}

}  // namespace cutap::trace
