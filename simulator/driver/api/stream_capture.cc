#include <algorithm>

#include "simulator/driver/capture.h"
#include "simulator/driver/entry.h"

namespace cutap::simulator {
namespace {

void get_capture_info(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                      const CUgraphNode** nodes, const CUgraphEdgeData** edges, size_t* count) {
  const auto stream = resolve_stream(handle);
  at(status) = capture_status(*stream);
  if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return;
  static auto* const default_edges = new std::map<size_t, std::vector<CUgraphEdgeData>>;
  const size_t size = stream->capture_tail.size();
  set_if_wanted(id, stream->capture->id);
  set_if_wanted(graph, stream->capture->graph->handle);
  set_if_wanted(nodes, stream->capture_tail.data());
  set_if_wanted(edges, default_edges->try_emplace(size, size).first->second.data());
  set_if_wanted(count, size);
}

void update_capture_tail(CUstream handle, const CUgraphNode* nodes, size_t count, unsigned flags) {
  const auto stream = resolve_stream(handle);
  require(capture_status(*stream) == CU_STREAM_CAPTURE_STATUS_ACTIVE, "the stream is not capturing",
          CUDA_ERROR_ILLEGAL_STATE);
  const auto added = resolve_nodes(*stream->capture->graph, nodes, count);
  std::vector<CUgraphNode>& tail = stream->capture_tail;
  if (flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES) tail.clear();
  for (const Node* node : added) {
    if (std::count(tail.begin(), tail.end(), node->handle) == 0) tail.push_back(node->handle);
  }
}

}  // namespace

CUSIM_STREAM_API(cuStreamBeginCapture, 10000, , _ptsz, CUstream stream) {
  begin_capture(*resolve_stream(stream), CU_STREAM_CAPTURE_MODE_GLOBAL, nullptr);
}

CUSIM_STREAM_API(cuStreamBeginCapture, 10010, _v2, _ptsz, CUstream stream, CUstreamCaptureMode mode) {
  begin_capture(*resolve_stream(stream), mode, nullptr);
}

CUSIM_STREAM_API(cuStreamBeginCaptureToGraph, 12030, , _ptsz, CUstream handle, CUgraph graph,
                 const CUgraphNode* nodes, const CUgraphEdgeData*, size_t count, CUstreamCaptureMode mode) {
  const auto stream = resolve_stream(handle);
  resolve_nodes(*machine().graphs.get(graph), nodes, count);
  begin_capture(*stream, mode, machine().graphs.get(graph));
  stream->capture_tail.assign(nodes, nodes + count);
}

CUSIM_STREAM_API(cuStreamEndCapture, 10000, , _ptsz, CUstream stream, CUgraph* graph) {
  set_if_wanted(graph, nullptr);
  set_if_wanted(graph, end_capture(*resolve_stream(stream)));
}

CUSIM_STREAM_API(cuStreamIsCapturing, 10000, , _ptsz, CUstream stream, CUstreamCaptureStatus* status) {
  at(status) = capture_status(*resolve_stream(stream));
}

CUSIM_STREAM_API(cuStreamGetCaptureInfo, 10010, , _ptsz, CUstream stream, CUstreamCaptureStatus* status,
                 cuuint64_t* id) {
  get_capture_info(stream, status, id, nullptr, nullptr, nullptr, nullptr);
}

CUSIM_STREAM_API(cuStreamGetCaptureInfo, 11030, _v2, _ptsz, CUstream stream, CUstreamCaptureStatus* status,
                 cuuint64_t* id, CUgraph* graph, const CUgraphNode** nodes, size_t* count) {
  get_capture_info(stream, status, id, graph, nodes, nullptr, count);
}

CUSIM_STREAM_API(cuStreamGetCaptureInfo, 12030, _v3, _ptsz, CUstream stream, CUstreamCaptureStatus* status,
                 cuuint64_t* id, CUgraph* graph, const CUgraphNode** nodes, const CUgraphEdgeData** edges,
                 size_t* count) {
  get_capture_info(stream, status, id, graph, nodes, edges, count);
}

CUSIM_STREAM_API(cuStreamUpdateCaptureDependencies, 11030, , _ptsz, CUstream stream, CUgraphNode* nodes,
                 size_t count, unsigned flags) {
  update_capture_tail(stream, nodes, count, flags);
}

CUSIM_STREAM_API(cuStreamUpdateCaptureDependencies, 12030, _v2, _ptsz, CUstream stream, CUgraphNode* nodes,
                 const CUgraphEdgeData*, size_t count, unsigned flags) {
  update_capture_tail(stream, nodes, count, flags);
}

CUSIM_API(cuThreadExchangeStreamCaptureMode, 10010, , CUstreamCaptureMode* mode) {
  require(at(mode) <= CU_STREAM_CAPTURE_MODE_RELAXED, "no such capture mode");
  std::swap(*mode, this_thread.capture_mode);
}

}  // namespace cutap::simulator
