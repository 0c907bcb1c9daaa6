// Activity records in the layout of NVIDIA's headers, at the sizes of the version that CUSIM_CUPTI_VERSION
// names.
#pragma once

#include <cupti.h>

#include <cstddef>
#include <cstdint>

#include "simulator/control.h"

namespace cutap::simulator {

union Record {
  CUpti_ActivityKind kind;
  CUpti_ActivityKernel9 kernel;
  CUpti_ActivityMemcpy6 copy;
  CUpti_ActivityMemcpyPtoP4 peer_copy;
  CUpti_ActivityMemset4 set;
  CUpti_ActivityGraphTrace2 graph;
  CUpti_ActivityAPI call;
  CUpti_ActivityExternalCorrelation external;
  std::byte largest[sizeof(CUpti_ActivityKernel10)];
};

// 0 for a kind that the simulator never records.
size_t record_size(CUpti_ActivityKind kind);
CUpti_ActivityKind record_kind(const Activity& activity);
// With no times. `name` must outlive the record.
Record make_record(const Activity& activity, const char* name);
void set_times(Record& record, uint64_t start_ns, uint64_t end_ns);

}  // namespace cutap::simulator
