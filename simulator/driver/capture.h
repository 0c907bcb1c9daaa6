// Sends work to a stream, or to the graph that the stream is capturing, and enforces the rules of capture.
// A broken rule invalidates the captures that it concerns, and refuses the call.
#pragma once

#include <thread>

#include "simulator/driver/machine.h"

namespace cutap::simulator {

struct Capture {
  uint64_t id = 0;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::thread::id thread;
  std::shared_ptr<Graph> graph;
  bool owns_graph = true;        // not if it captures into the program's graph
  std::vector<Stream*> streams;  // the first began it; empty once it has ended
  bool invalidated = false;
};

// Returns the queued work, or null if it was captured.
std::shared_ptr<Work> submit(Stream& stream, Action action);
void record_event(const std::shared_ptr<Event>& event, Stream& stream, bool external);
void wait_for_event(Stream& stream, const std::shared_ptr<Event>& event, bool external);
// Queues work on a stream that is not capturing, with no checks.
std::shared_ptr<Work> enqueue(Stream& stream, Work work);
// Tells the tracer of work for this stream, and returns its ticket.
uint64_t trace(Activity activity, const Stream& stream);

// With a null graph, it captures into a new one.
void begin_capture(Stream& stream, CUstreamCaptureMode mode, std::shared_ptr<Graph> graph);
CUgraph end_capture(Stream& stream);
// For a stream that is being destroyed.
void abandon_capture(Stream& stream);
CUstreamCaptureStatus capture_status(const Stream& stream);

// For a call that capture cannot see, such as an allocation: the modes decide whether this thread may make
// it.
void forbid_if_unsafe(const char* what);
// For calls that conflict with a capture in every mode.
void forbid_if_capturing(const Stream& stream, const char* what);
void forbid_if_capturing(const Context& context, const char* what);
void forbid_if_captured(const Event& event);

}  // namespace cutap::simulator
