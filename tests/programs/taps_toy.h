// A third kind of accelerator, "toy", with two devices, which joins through the C API alone. Its streams run
// only when an event on them is asked about a second time, so a missing wait gives wrong bytes.
#pragma once

#include <cutap/device.h>

#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

namespace toy {

inline constexpr int32_t device_type = 12;  // DLPack's kDLExtDev.

using Work = std::function<void()>;
using Graph = std::vector<Work>;

struct Stream {
  std::deque<Work> queue;
  Graph* capturing = nullptr;
};

// One record of an event.
struct Mark {
  Stream* stream = nullptr;
  bool asked = false;
  bool done = false;
  std::chrono::steady_clock::time_point time;
};
using Event = std::shared_ptr<Mark>;

inline std::mutex mutex;
inline size_t outbound_bytes = 0;  // Queued for the host.
inline size_t most_outbound_bytes = 0;
inline thread_local int32_t current = 0;
inline thread_local bool inside = false;  // So that a test can leave the toy's own allocations out.

// Never destroyed, since cutap's thread may use them while the program exits.
inline std::deque<Stream>& streams = *new std::deque<Stream>(1);

struct Locked {
  Locked() : lock(mutex) { inside = true; }
  ~Locked() { inside = false; }
  std::lock_guard<std::mutex> lock;
};

inline Stream& stream_of(cutap_stream handle) {
  return handle ? *static_cast<Stream*>(handle) : streams.front();
}
inline Event& event_of(cutap_event handle) { return *static_cast<Event*>(handle); }

template <class Step>
int32_t enqueue(cutap_stream handle, Step step) {
  Stream& stream = stream_of(handle);
  stream.capturing ? stream.capturing->push_back(step) : stream.queue.push_back(step);
  return 0;
}

inline void run_until(const Event& mark) {
  while (mark && !mark->done) {
    const Work work = std::move(mark->stream->queue.front());
    mark->stream->queue.pop_front();
    work();
  }
}

inline cutap_statistics statistics_of(const float* values, uint64_t count) {
  cutap_statistics s = {.elements = count, .min = INFINITY, .max = -INFINITY};
  for (uint64_t i = 0; i < count; ++i) {
    const double value = values[i];
    if (!std::isfinite(value)) {
      ++(std::isnan(value) ? s.nans : s.infinities);
      continue;
    }
    s.min = std::min(s.min, value);
    s.max = std::max(s.max, value);
    s.mean += value;
    s.rms += value * value;
  }
  const auto finite = static_cast<double>(count - s.nans - s.infinities);
  s.mean /= finite;
  s.rms = std::sqrt(s.rms / finite);
  return s;
}

inline cutap_backend backend() {
  return {
      .size = sizeof(cutap_backend),
      .device_type = device_type,
      .kind = "toy",
      .count = [](void*) { return 2; },
      .properties =
          [](void*, int32_t index, cutap_device_properties* properties) {
            std::snprintf(properties->name, sizeof properties->name, "Toy %d", index);
            properties->memory_bytes = 1 << 30;
            properties->memory_used_bytes = 1 << 20;
            return 0;
          },
      .get_current = [](void*, int32_t* index) { return *index = current, 0; },
      .set_current = [](void*, int32_t index) { return current = index, 0; },
      .allocate = [](void*, size_t bytes, void** memory) { return posix_memalign(memory, 256, bytes); },
      .free = [](void*, void* memory) { std::free(memory); },
      .copy =
          [](void*, void* to, const void* from, size_t bytes, cutap_direction direction,
             cutap_stream stream) {
            const Locked locked;
            const size_t outbound = direction == CUTAP_TO_HOST ? bytes : 0;
            most_outbound_bytes = std::max(most_outbound_bytes, outbound_bytes += outbound);
            return enqueue(stream, [=] {
              std::memcpy(to, from, bytes);
              outbound_bytes -= outbound;
            });
          },
      .create_stream =
          [](void*, cutap_stream* stream) {
            const Locked locked;
            *stream = &streams.emplace_back();
            return 0;
          },
      .destroy_stream = [](void*, cutap_stream) {},
      .wait =
          [](void*, cutap_stream stream, cutap_event event) {
            const Locked locked;
            return enqueue(stream, [mark = event_of(event)] { run_until(mark); });
          },
      .create_event =
          [](void*, cutap_event* event) {
            const Locked locked;
            *event = new Event;
            return 0;
          },
      .destroy_event = [](void*, cutap_event event) { delete &event_of(event); },
      .record =
          [](void*, cutap_event event, cutap_stream stream) {
            const Locked locked;
            const Event mark = event_of(event) = std::make_shared<Mark>(Mark{&stream_of(stream)});
            return enqueue(stream, [mark] {
              mark->done = true;
              mark->time = std::chrono::steady_clock::now();
            });
          },
      .query =
          [](void*, cutap_event event, int32_t* done) {
            const Locked locked;
            const Event mark = event_of(event);
            if (mark && std::exchange(mark->asked, true)) run_until(mark);
            *done = !mark || mark->done;
            return 0;
          },
      .elapsed =
          [](void*, cutap_event start, cutap_event end, double* seconds) {
            const Locked locked;
            if (!event_of(start) || !event_of(end)) return 1;
            *seconds = std::chrono::duration<double>(event_of(end)->time - event_of(start)->time).count();
            return 0;
          },
      // For one row of float32.
      .statistics =
          [](void*, const cutap_tensor* tensor, cutap_statistics* result, cutap_stream stream) {
            if (tensor->ndim != 1 || tensor->dtype.code != CUTAP_FLOAT || tensor->dtype.bits != 32) return 2;
            const Locked locked;
            return enqueue(stream, [result, data = tensor->data, count = tensor->shape[0]] {
              *result = statistics_of(static_cast<const float*>(data), count);
            });
          },
      .capturing = [](void*, cutap_stream stream) -> const void* { return stream_of(stream).capturing; },
  };
}

inline void begin_capture(cutap_stream stream, Graph& graph) { stream_of(stream).capturing = &graph; }

inline cutap_status end_capture(cutap_stream stream) {
  return cutap_backend_report(CUTAP_GRAPH_CAPTURED, std::exchange(stream_of(stream).capturing, nullptr),
                              stream);
}

inline cutap_status replay(const Graph& graph, cutap_stream stream) {
  if (const cutap_status status = cutap_backend_report(CUTAP_GRAPH_WILL_REPLAY, &graph, stream))
    return status;
  {
    const Locked locked;
    for (const Work& work : graph) enqueue(stream, work);
  }
  return cutap_backend_report(CUTAP_GRAPH_REPLAYED, &graph, stream);
}

}  // namespace toy
