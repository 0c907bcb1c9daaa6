#include "simulator/cupti/records.h"

#include <cstring>

#include "simulator/tracer.h"

namespace cutap::simulator {
namespace {

// The CUPTI versions that made these records longer.
constexpr int64_t kGraphTrace2Since = 21, kMemcpy6Since = 26, kKernel10Since = 130000;

bool is_host(const Activity::Side& side) {
  return side.memory == Memory::pageable || side.memory == Memory::pinned;
}

uint8_t memory_kind(const Activity::Side& side) {
  constexpr CUpti_ActivityMemoryKind kInOrderOfMemory[] = {
      CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE, CUPTI_ACTIVITY_MEMORY_KIND_PINNED,
      CUPTI_ACTIVITY_MEMORY_KIND_DEVICE, CUPTI_ACTIVITY_MEMORY_KIND_MANAGED};
  return kInOrderOfMemory[static_cast<size_t>(side.memory)];
}

CUpti_ActivityMemcpyKind copy_kind(const Activity& a) {
  if (is_host(a.from))
    return is_host(a.to) ? CUPTI_ACTIVITY_MEMCPY_KIND_HTOH : CUPTI_ACTIVITY_MEMCPY_KIND_HTOD;
  if (is_host(a.to)) return CUPTI_ACTIVITY_MEMCPY_KIND_DTOH;
  return a.from.device == a.to.device ? CUPTI_ACTIVITY_MEMCPY_KIND_DTOD : CUPTI_ACTIVITY_MEMCPY_KIND_PTOP;
}

template <class Fields>
void set_origin(Fields& fields, const Activity& activity) {
  fields.deviceId = activity.device;
  fields.contextId = activity.context;
  fields.streamId = activity.stream;
  fields.correlationId = activity.correlation;
  fields.graphId = activity.graph;
  if constexpr (requires { fields.graphNodeId; }) fields.graphNodeId = activity.graph_node;
}

template <class Fields>
void set_transfer(Fields& fields, const Activity& activity) {
  set_origin(fields, activity);
  fields.copyKind = copy_kind(activity);
  fields.srcKind = memory_kind(activity.from);
  fields.dstKind = memory_kind(activity.to);
  fields.flags = activity.asynchronous ? CUPTI_ACTIVITY_FLAG_MEMCPY_ASYNC : 0;
  fields.bytes = activity.bytes;
}

void set_kernel(CUpti_ActivityKernel9& fields, const Activity& activity, const char* name) {
  set_origin(fields, activity);
  fields.name = name;
  fields.registersPerThread = static_cast<uint16_t>(activity.registers);
  fields.dynamicSharedMemory = static_cast<int32_t>(activity.shared_bytes);
  fields.gridX = static_cast<int32_t>(activity.grid[0]);
  fields.gridY = static_cast<int32_t>(activity.grid[1]);
  fields.gridZ = static_cast<int32_t>(activity.grid[2]);
  fields.blockX = static_cast<int32_t>(activity.block[0]);
  fields.blockY = static_cast<int32_t>(activity.block[1]);
  fields.blockZ = static_cast<int32_t>(activity.block[2]);
}

}  // namespace

size_t record_size(CUpti_ActivityKind kind) {
  const auto since = [](int64_t version) { return cusim_number("CUSIM_CUPTI_VERSION") >= version; };
  switch (kind) {
    case CUPTI_ACTIVITY_KIND_KERNEL:
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
      return since(kKernel10Since) ? sizeof(CUpti_ActivityKernel10) : sizeof(CUpti_ActivityKernel9);
    case CUPTI_ACTIVITY_KIND_MEMCPY:
      return since(kMemcpy6Since) ? sizeof(CUpti_ActivityMemcpy6) : sizeof(CUpti_ActivityMemcpy5);
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
      return sizeof(CUpti_ActivityMemcpyPtoP4);
    case CUPTI_ACTIVITY_KIND_MEMSET:
      return sizeof(CUpti_ActivityMemset4);
    case CUPTI_ACTIVITY_KIND_GRAPH_TRACE:
      return since(kGraphTrace2Since) ? sizeof(CUpti_ActivityGraphTrace2) : sizeof(CUpti_ActivityGraphTrace);
    case CUPTI_ACTIVITY_KIND_DRIVER:
      return sizeof(CUpti_ActivityAPI);
    case CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION:
      return sizeof(CUpti_ActivityExternalCorrelation);
    default:
      return 0;
  }
}

CUpti_ActivityKind record_kind(const Activity& activity) {
  switch (activity.kind) {
    case Activity::Kind::kernel:
      return CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
    case Activity::Kind::copy:
      return copy_kind(activity) == CUPTI_ACTIVITY_MEMCPY_KIND_PTOP ? CUPTI_ACTIVITY_KIND_MEMCPY2
                                                                    : CUPTI_ACTIVITY_KIND_MEMCPY;
    case Activity::Kind::memset:
      return CUPTI_ACTIVITY_KIND_MEMSET;
    case Activity::Kind::graph:
      return CUPTI_ACTIVITY_KIND_GRAPH_TRACE;
  }
  return CUPTI_ACTIVITY_KIND_INVALID;
}

Record make_record(const Activity& activity, const char* name) {
  Record record;
  std::memset(&record, 0, sizeof record);
  record.kind = record_kind(activity);
  if (record.kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
    set_kernel(record.kernel, activity, name);
  } else if (record.kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
    set_transfer(record.copy, activity);
    record.copy.copyCount = activity.copy_count;
  } else if (record.kind == CUPTI_ACTIVITY_KIND_MEMCPY2) {
    set_transfer(record.peer_copy, activity);
    record.peer_copy.srcDeviceId = activity.from.device;
    record.peer_copy.dstDeviceId = activity.to.device;
  } else if (record.kind == CUPTI_ACTIVITY_KIND_MEMSET) {
    set_origin(record.set, activity);
    record.set.bytes = activity.bytes;
    record.set.memoryKind = memory_kind(activity.to);
  } else {
    set_origin(record.graph, activity);
    record.graph.endDeviceId = activity.device;
    record.graph.endContextId = activity.context;
  }
  return record;
}

void set_times(Record& record, uint64_t start_ns, uint64_t end_ns) {
  const auto set = [&](auto& fields) {
    fields.start = start_ns;
    fields.end = end_ns;
  };
  switch (record.kind) {
    case CUPTI_ACTIVITY_KIND_MEMCPY:
      return set(record.copy);
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
      return set(record.peer_copy);
    case CUPTI_ACTIVITY_KIND_MEMSET:
      return set(record.set);
    case CUPTI_ACTIVITY_KIND_GRAPH_TRACE:
      return set(record.graph);
    case CUPTI_ACTIVITY_KIND_DRIVER:
      return set(record.call);
    default:
      return set(record.kernel);
  }
}

}  // namespace cutap::simulator
