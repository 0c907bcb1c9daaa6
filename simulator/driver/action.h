// One thing that a stream can be asked to do, which is also what a graph's node holds.
#pragma once

#include <cuda.h>

#include <functional>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "simulator/control.h"
#include "simulator/driver/image.h"

namespace cutap::simulator {

struct Context;
struct Event;
struct Graph;

struct Nothing {};

struct RunKernel {
  std::shared_ptr<const KernelCode> code;
  CUfunction function = nullptr;
  CUkernel kernel = nullptr;
  Dim3 grid, block;
  unsigned shared_bytes = 0;
  bool cooperative = false;
  std::vector<std::byte> parameters;
};

// One side of a copy, with what was at its address when the copy was asked for.
struct Operand {
  CUdeviceptr address = 0;
  size_t pitch = 0, layer_pitch = 0;
  Memory memory = Memory::pageable;
  int device = 0;

  bool on_host() const { return memory == Memory::pageable || memory == Memory::pinned; }
};

struct Extent {
  size_t width = 0, height = 1, depth = 1;

  size_t bytes() const { return width * height * depth; }
  // From the operand's first byte to just after its last.
  size_t span(const Operand& operand) const {
    return (depth - 1) * operand.layer_pitch + (height - 1) * operand.pitch + width;
  }
};

struct Region {
  Operand to, from;
  Extent extent;
  std::vector<std::byte> staged;  // the source, if the call has read it already
};

struct Copy {
  std::vector<Region> regions;  // several for a batch, all between the same kinds of memory
  bool asynchronous = true;
};

struct Memset {
  Operand to;
  Extent extent;
  unsigned value = 0, element_size = 1;
};

struct CallHost {
  CUhostFn function = nullptr;
  void* data = nullptr;
  std::shared_ptr<void> owned_data;
};

struct RunChild {
  std::shared_ptr<Graph> graph;
};

struct Conditional {
  CUgraphConditionalNodeType type;
  unsigned value;  // the handle's default, since no kernel here can set it
  std::vector<std::shared_ptr<Graph>> bodies;
};

struct RecordEvent {
  std::shared_ptr<Event> event;
};

struct WaitForEvent {
  std::shared_ptr<Event> event;
};

// Keeps an alloc node's address for as long as any graph or launch refers to it.
struct GraphMemory {
  explicit GraphMemory(CUdeviceptr reserved) : address(reserved) {}
  GraphMemory(const GraphMemory&) = delete;
  ~GraphMemory();

  const CUdeviceptr address;
};

struct Allocate {
  std::shared_ptr<GraphMemory> memory;
};

struct Free {
  CUdeviceptr address;
};

struct WriteValue {
  CUdeviceptr address;
  uint64_t value;
  size_t size;
};

struct WaitForValue {
  CUdeviceptr address;
  uint64_t value;
  size_t size;
  unsigned comparison;
};

using Action = std::variant<Nothing, RunKernel, Copy, Memset, CallHost, RunChild, Conditional, RecordEvent,
                            WaitForEvent, Allocate, Free, WriteValue, WaitForValue>;

// Looks the address up, and refuses an extent that leaves its allocation.
Operand make_operand(CUdeviceptr address, size_t pitch, size_t layer_pitch, const Extent& extent);
Region make_region(const CUDA_MEMCPY3D& copy);
Memset make_memset(const CUDA_MEMSET_NODE_PARAMS& parameters);
RunKernel make_kernel(const CUDA_KERNEL_NODE_PARAMS_v2& parameters, const Context& context);
Allocate make_graph_allocation(size_t bytes, int device);
Free make_free(CUdeviceptr address);
// Reads the source now.
void stage(Region& region);

// Does it, and returns its simulated duration; nothing if it has to be tried again later. A Refusal is a
// device fault. Host calls, events and nested graphs are the scheduler's and the graph's business, not this
// function's.
std::optional<uint64_t> perform(const Action& action, const Context& context);
// What CUPTI would record of it, if anything.
std::optional<Activity> describe(const Action& action);

}  // namespace cutap::simulator
