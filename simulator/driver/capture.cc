#include "simulator/driver/capture.h"

#include <algorithm>
#include <unordered_set>

#include "simulator/tracer.h"

namespace cutap::simulator {
namespace {

[[noreturn]] void invalidate(Capture& capture, CUresult result, const std::string& reason) {
  capture.invalidated = true;
  refuse(result, reason);
}

template <class Predicate>
bool invalidate_each(Predicate concerned) {
  bool any = false;
  for (const auto& capture : machine().captures) {
    if (concerned(*capture)) any = capture->invalidated = true;
  }
  return any;
}

void require_valid(const Capture& capture) {
  require(!capture.invalidated, "an earlier error invalidated the capture",
          CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

// Whether work in `stream` would have to wait for the capture.
bool blocks(const Capture& capture, const Stream& stream) {
  return stream.queue->legacy &&
         std::any_of(capture.streams.begin(), capture.streams.end(), [&](const Stream* s) {
           return s->queue->blocking && &s->context() == &stream.context();
         });
}

constexpr const char* kLegacyBlocked =
    "the legacy stream would depend on a blocking stream that is capturing";

void forbid_legacy_dependency(const Stream& stream) {
  require(!invalidate_each([&](const Capture& capture) { return blocks(capture, stream); }), kLegacyBlocked,
          CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
}

bool is_joined(const Capture& capture) {
  const Graph& graph = *capture.graph;
  const auto tail_of = [&](const Stream* s) {
    return resolve_nodes(graph, s->capture_tail.data(), s->capture_tail.size());
  };
  std::vector<Node*> unvisited = tail_of(capture.streams.front());
  std::unordered_set<const Node*> joined;
  while (!unvisited.empty()) {
    const Node* node = unvisited.back();
    unvisited.pop_back();
    if (joined.insert(node).second)
      unvisited.insert(unvisited.end(), node->dependencies.begin(), node->dependencies.end());
  }
  return std::all_of(capture.streams.begin(), capture.streams.end(), [&](const Stream* stream) {
    const auto tail = tail_of(stream);
    return std::all_of(tail.begin(), tail.end(), [&](const Node* node) { return joined.contains(node); });
  });
}

// Returns the graph's handle, or null if the capture was invalidated.
CUgraph close_capture(const std::shared_ptr<Capture>& capture) {
  for (Stream* stream : std::exchange(capture->streams, {})) {
    stream->capture.reset();
    stream->capture_tail.clear();
  }
  std::erase(machine().captures, capture);
  const std::shared_ptr<Graph> graph = std::move(capture->graph);
  if (capture->invalidated && capture->owns_graph) withdraw(*graph);
  return capture->invalidated ? nullptr : graph->handle;
}

}  // namespace

uint64_t trace(Activity activity, const Stream& stream) {
  Tracer* const tracer = attached_tracer;
  if (!tracer) return 0;
  activity.device = static_cast<uint32_t>(stream.context().device);
  activity.context = stream.context().id;
  activity.stream = stream.queue->stream_id;
  activity.correlation = this_thread.call.correlation;
  return tracer->submitted(activity);
}

std::shared_ptr<Work> enqueue(Stream& stream, Work work) {
  std::shared_ptr<Event> recorded;
  if (const auto* record = std::get_if<RecordEvent>(&work.action)) recorded = record->event;
  if (const auto* wait = std::get_if<WaitForEvent>(&work.action); wait && wait->event->work) {
    work.after.push_back(wait->event->work);
  }
  if (const auto* allocate = std::get_if<Allocate>(&work.action)) {
    machine().memory.find(allocate->memory->address)->unfreed = true;
  } else if (const auto* free = std::get_if<Free>(&work.action)) {
    if (Allocation* allocation = machine().memory.find(free->address)) allocation->unfreed = false;
  }
  auto queued = machine().scheduler.enqueue(stream.queue, std::move(work));
  if (recorded) {
    recorded->work = queued;
    recorded->capture.reset();
  }
  return queued;
}

std::shared_ptr<Work> submit(Stream& stream, Action action) {
  machine().scheduler.make_room(*stream.queue);
  if (stream.capture) {
    require_valid(*stream.capture);
    Graph& graph = *stream.capture->graph;
    graph.add(std::move(action),
              resolve_nodes(graph, stream.capture_tail.data(), stream.capture_tail.size()));
    stream.capture_tail = {publish(graph.nodes.back())};
    return nullptr;
  }
  forbid_legacy_dependency(stream);
  Work work;
  if (const auto activity = describe(action)) work.ticket = trace(*activity, stream);
  work.action = std::move(action);
  return enqueue(stream, std::move(work));
}

void record_event(const std::shared_ptr<Event>& event, Stream& stream, bool external) {
  require(event->context.get() == &stream.context(), "the event and the stream are in different contexts",
          CUDA_ERROR_INVALID_HANDLE);
  require(!external || stream.capture, "an external record needs a capture", CUDA_ERROR_ILLEGAL_STATE);
  if (!stream.capture || external) {
    submit(stream, RecordEvent{event});
    return;
  }
  require_valid(*stream.capture);
  event->work.reset();
  event->capture = stream.capture;
  event->capture_tail = stream.capture_tail;
}

void wait_for_event(Stream& stream, const std::shared_ptr<Event>& event, bool external) {
  require(!external || stream.capture, "an external wait needs a capture", CUDA_ERROR_ILLEGAL_STATE);
  if (stream.capture) require_valid(*stream.capture);
  if (external || (!event->capture && !stream.capture)) {
    submit(stream, WaitForEvent{event});
    return;
  }
  if (!event->capture) {
    if (!event->work) return;
    invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
               "a capturing stream waited for uncaptured work");
  }
  Capture& capture = *event->capture;
  require(!capture.streams.empty(), "the event was last recorded in a capture that has ended");
  require_valid(capture);
  if (stream.queue->legacy)
    invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream cannot join a capture");
  if (!stream.capture) {
    stream.capture = event->capture;
    capture.streams.push_back(&stream);
  } else if (stream.capture != event->capture) {
    capture.invalidated = true;
    invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_MERGE, "the wait would merge two captures");
  }
  for (const CUgraphNode node : event->capture_tail) {
    if (std::count(stream.capture_tail.begin(), stream.capture_tail.end(), node) == 0)
      stream.capture_tail.push_back(node);
  }
}

void begin_capture(Stream& stream, CUstreamCaptureMode mode, std::shared_ptr<Graph> graph) {
  require(mode <= CU_STREAM_CAPTURE_MODE_RELAXED, "no such capture mode");
  require(!stream.queue->legacy, "the legacy stream cannot capture", CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  require(!stream.capture, "the stream is capturing already", CUDA_ERROR_ILLEGAL_STATE);
  auto capture = std::make_shared<Capture>();
  capture->id = ++machine().last_capture_id;
  capture->mode = mode;
  capture->thread = std::this_thread::get_id();
  capture->owns_graph = !graph;
  capture->graph = graph ? std::move(graph) : std::make_shared<Graph>();
  if (capture->owns_graph) publish(capture->graph);
  capture->streams = {&stream};
  stream.capture = capture;
  machine().captures.push_back(std::move(capture));
}

CUgraph end_capture(Stream& stream) {
  const std::shared_ptr<Capture> capture = stream.capture;
  require(capture != nullptr, "the stream is not capturing", CUDA_ERROR_ILLEGAL_STATE);
  if (capture->streams.front() != &stream) {
    invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "the capture began on another stream");
  }
  try {
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != std::this_thread::get_id()) {
      invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "the capture began on another thread");
    }
    require_valid(*capture);
    if (!is_joined(*capture)) {
      invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_UNJOINED,
                 "a forked stream has work that was not joined");
    }
  } catch (const Refusal&) {
    close_capture(capture);
    throw;
  }
  return close_capture(capture);
}

void abandon_capture(Stream& stream) {
  const std::shared_ptr<Capture> capture = stream.capture;
  if (!capture) return;
  if (capture->streams.front() == &stream) {
    capture->invalidated = true;
    close_capture(capture);
  } else {
    std::erase(capture->streams, &stream);
    stream.capture.reset();
  }
}

CUstreamCaptureStatus capture_status(const Stream& stream) {
  for (const auto& capture : machine().captures) {
    require(!blocks(*capture, stream), kLegacyBlocked, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  }
  if (!stream.capture) return CU_STREAM_CAPTURE_STATUS_NONE;
  return stream.capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

void forbid_if_unsafe(const char* what) {
  const CUstreamCaptureMode own_mode = this_thread.capture_mode;
  if (own_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  const auto forbids = [own_mode](const Capture& capture) {
    if (capture.thread == std::this_thread::get_id()) return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return own_mode == CU_STREAM_CAPTURE_MODE_GLOBAL && capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
  };
  if (invalidate_each(forbids)) {
    refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
           std::string(what) + " is not permitted during a capture in this mode");
  }
}

void forbid_if_capturing(const Stream& stream, const char* what) {
  forbid_legacy_dependency(stream);
  if (!stream.capture) return;
  require_valid(*stream.capture);
  invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
             std::string(what) + " is not permitted on a stream that is capturing");
}

void forbid_if_capturing(const Context& context, const char* what) {
  if (invalidate_each(
          [&](const Capture& capture) { return &capture.streams.front()->context() == &context; })) {
    refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
           std::string(what) + " is not permitted while one of its streams captures");
  }
}

void forbid_if_captured(const Event& event) {
  if (!event.capture) return;
  require(!event.capture->streams.empty(), "the event was last recorded in a capture that has ended");
  invalidate(*event.capture, CUDA_ERROR_CAPTURED_EVENT,
             "the event was last recorded in a stream that is capturing");
}

}  // namespace cutap::simulator
