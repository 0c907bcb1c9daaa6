/* Devices by name ("cuda", "cuda:1", "cpu"), their streams and events, and how another accelerator joins. */
#ifndef CUTAP_DEVICE_H
#define CUTAP_DEVICE_H

#include <cutap/core.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A CUstream or cudaStream_t, or whatever the device's backend calls a stream. For CUDA, NULL is the legacy
 * stream even in code compiled for per-thread default streams: pass cudaStreamPerThread there. */
typedef void* cutap_stream;
typedef void* cutap_event;

/* DLPack's device types and dtype codes. */
enum { CUTAP_CPU = 1, CUTAP_CUDA = 2 };
enum {
  CUTAP_INT = 0,
  CUTAP_UINT = 1,
  CUTAP_FLOAT = 2,
  CUTAP_BFLOAT = 4,
  CUTAP_BOOL = 6,
  CUTAP_FLOAT8_E4M3FN = 10,
  CUTAP_FLOAT8_E4M3FNUZ = 11,
  CUTAP_FLOAT8_E5M2 = 12,
  CUTAP_FLOAT8_E5M2FNUZ = 13,
  CUTAP_FLOAT8_E8M0FNU = 14
};
enum { CUTAP_MAX_DIMENSIONS = 8 };

typedef struct cutap_dtype {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes; /* 1 */
} cutap_dtype;

/* Laid out as DLPack's DLTensor, so a pointer to one may be cast to this. That is why it has no size field.
 */
typedef struct cutap_tensor {
  const void* data;
  int32_t device_type;
  int32_t device_index;
  int32_t ndim;
  cutap_dtype dtype;
  const int64_t* shape;
  const int64_t* strides; /* In elements; NULL means row-major. */
  uint64_t byte_offset;
} cutap_tensor;

/* The last four describe the finite elements alone, and are NaN when there is none. */
typedef struct cutap_statistics {
  uint64_t elements;
  uint64_t nans;
  uint64_t infinities;
  double min;
  double max;
  double mean;
  double rms;
} cutap_statistics;

typedef struct cutap_device_properties {
  size_t size;
  int32_t device_type;
  int32_t device_index;
  int32_t major; /* Compute capability; 0 where there is no such thing. */
  int32_t minor;
  int32_t supports_bf16;
  uint64_t memory_bytes;
  uint64_t memory_used_bytes; /* By all processes. In a forked child, a CUDA device gives the last reading. */
  char name[128];
} cutap_device_properties;

/* ---- Using a device ---- */

typedef struct cutap_device cutap_device;

/* How many devices of a kind ("cuda") can be used: 0 for an unknown kind, or with no driver. */
CUTAP_API int32_t cutap_device_count(const char* kind);

/* A forked child, which cannot use CUDA, still gets the properties of every device that its parent had asked
 * about or opened. */
CUTAP_API cutap_status cutap_device_get_properties(const char* name, cutap_device_properties* properties);

/* A name with no index means the calling thread's current device. For CUDA this is the thread's current
 * context if that is on the device, and otherwise the primary one. The handle needs no closing. */
CUTAP_API cutap_status cutap_device_open(const char* name, cutap_device** device);

/* Makes the device current on this thread; leaving restores the one before. For your own calls to the
 * device's runtime: the functions below do it themselves. */
CUTAP_API cutap_status cutap_device_enter(cutap_device* device, uint64_t* previous);
CUTAP_API void cutap_device_leave(cutap_device* device, uint64_t previous);

CUTAP_API cutap_status cutap_device_allocate(cutap_device* device, size_t bytes, void** memory);
CUTAP_API void cutap_device_free(cutap_device* device, void* memory);

typedef enum cutap_direction { CUTAP_TO_DEVICE, CUTAP_TO_HOST, CUTAP_ON_DEVICE } cutap_direction;
CUTAP_API cutap_status cutap_device_copy(cutap_device* device, void* destination, const void* source,
                                         size_t bytes, cutap_direction direction, cutap_stream stream);

/* The stream does not synchronise with the default one. */
CUTAP_API cutap_status cutap_stream_create(cutap_device* device, cutap_stream* stream);
CUTAP_API void cutap_stream_destroy(cutap_device* device, cutap_stream stream);
CUTAP_API cutap_status cutap_stream_wait(cutap_device* device, cutap_stream stream, cutap_event event);

CUTAP_API cutap_status cutap_event_create(cutap_device* device, cutap_event* event);
CUTAP_API void cutap_event_destroy(cutap_device* device, cutap_event event);
CUTAP_API cutap_status cutap_event_record(cutap_device* device, cutap_event event, cutap_stream stream);
/* An event that was never recorded is done. */
CUTAP_API cutap_status cutap_event_query(cutap_device* device, cutap_event event, int32_t* done);
CUTAP_API cutap_status cutap_event_synchronize(cutap_device* device, cutap_event event);
/* Both events must be recorded and done. */
CUTAP_API cutap_status cutap_event_elapsed(cutap_device* device, cutap_event start, cutap_event end,
                                           double* seconds);

/* ---- Adding a kind of device ---- */

/* Every function may be called from any thread, and returns 0 or an error code of yours. Those that take no
 * index act on the calling thread's current device. Work given to a stream is asynchronous and runs in order.
 * The functions marked optional may be NULL. */
typedef struct cutap_backend {
  size_t size;
  int32_t device_type; /* What cutap_tensor.device_type says for your tensors. */
  const char* kind;    /* "xpu" */
  void* user;

  int32_t (*count)(void* user);
  int32_t (*properties)(void* user, int32_t index, cutap_device_properties* properties);
  int32_t (*get_current)(void* user, int32_t* index);
  int32_t (*set_current)(void* user, int32_t index);

  int32_t (*allocate)(void* user, size_t bytes, void** memory);
  void (*free)(void* user, void* memory);
  int32_t (*copy)(void* user, void* destination, const void* source, size_t bytes, cutap_direction direction,
                  cutap_stream stream);

  int32_t (*create_stream)(void* user, cutap_stream* stream);
  void (*destroy_stream)(void* user, cutap_stream stream);
  /* Later work on the stream waits for the event's latest record; recording it again changes nothing. */
  int32_t (*wait)(void* user, cutap_stream stream, cutap_event event);

  int32_t (*create_event)(void* user, cutap_event* event);
  void (*destroy_event)(void* user, cutap_event event);
  int32_t (*record)(void* user, cutap_event event, cutap_stream stream);
  int32_t (*query)(void* user, cutap_event event, int32_t* done);
  int32_t (*elapsed)(void* user, cutap_event start, cutap_event end, double* seconds);

  /* Optional: prepare host memory for asynchronous copies. Without them all host memory counts as pinned. */
  int32_t (*pin)(void* user, void* memory, size_t bytes);
  void (*unpin)(void* user, void* memory);
  int32_t (*is_pinned)(void* user, const void* memory, size_t bytes); /* 1 or 0 */

  /* Optional: enqueue one pass over the tensor that fills `result`, which is device memory. Without it,
   * health is off for your devices and raw capture still works. */
  int32_t (*statistics)(void* user, const cutap_tensor* tensor, cutap_statistics* result,
                        cutap_stream stream);

  /* Optional: the graph that the stream is capturing into, or NULL. See cutap_backend_report(). */
  const void* (*capturing)(void* user, cutap_stream stream);
} cutap_backend;

/* Copies the struct. The kind and the device type must both be new. A forked child keeps the registration. */
CUTAP_API cutap_status cutap_backend_register(const cutap_backend* backend);

typedef enum cutap_graph_moment {
  CUTAP_GRAPH_CAPTURED,
  CUTAP_GRAPH_CAPTURE_FAILED,
  CUTAP_GRAPH_WILL_REPLAY, /* Before the replay is enqueued. One of the next two follows, on the same thread.
                            */
  CUTAP_GRAPH_REPLAYED,
  CUTAP_GRAPH_REPLAY_FAILED,
  CUTAP_GRAPH_DESTROYED
} cutap_graph_moment;

/* Tells cutap what happens to a graph of a registered device, so that it is counted and its taps yield a
 * packet per replay. `graph` is what `capturing` returned; `stream` matters for the three moments of a
 * replay. */
CUTAP_API cutap_status cutap_backend_report(cutap_graph_moment moment, const void* graph,
                                            cutap_stream stream);

#ifdef __cplusplus
}
#endif

#endif /* CUTAP_DEVICE_H */
