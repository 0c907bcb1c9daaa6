// Observes how graphs are built, updated and launched. See simulator_rules.cc.
#include <functional>
#include <thread>

#include "tests/programs/support/observe.h"

namespace {

using program::first_value;
using program::observe;

struct Bench {
  Bench() {
    CHECK(program::add(stream, values, 1, 0));
    CHECK(program::fill(stream, values, 1024, 0));
    CHECK(cuStreamSynchronize(stream));
  }

  void add(float amount = 1) const { CHECK(program::add(stream, values, 1, amount)); }
  void copy(size_t bytes) const { CHECK(cuMemcpyDtoDAsync(values + 2048, values, bytes, stream)); }
  void set(size_t bytes) const { CHECK(cuMemsetD8Async(values + 1024, 0, bytes, stream)); }

  // Two kernels side by side.
  void branch() const {
    CHECK(cuEventRecord(event, stream));
    CHECK(cuStreamWaitEvent(other, event, 0));
    add();
    CHECK(program::add(other, values + 4, 1, 1));
    CHECK(cuEventRecord(event, other));
    CHECK(cuStreamWaitEvent(stream, event, 0));
  }

  CUgraph capture(const std::function<void()>& work) const { return program::capture(stream, work); }

  // What one launch adds to the first value.
  int effect(CUgraphExec exec) const {
    const float before = first_value(values);
    CHECK(cuGraphLaunch(exec, stream));
    CHECK(cuStreamSynchronize(stream));
    return static_cast<int>(first_value(values) - before);
  }

  CUcontext context = program::use_device();
  CUstream stream = program::make_stream(), other = program::make_stream();
  CUevent event = program::make_event();
  CUdeviceptr values = program::device_memory(4096);
  float* pinned = static_cast<float*>(program::pinned_memory(4096));
};

std::vector<CUgraphNode> nodes_of(CUgraph graph) {
  size_t count = 0;
  CHECK(cuGraphGetNodes(graph, nullptr, &count));
  std::vector<CUgraphNode> nodes(count);
  if (count != 0) CHECK(cuGraphGetNodes(graph, nodes.data(), &count));
  return nodes;
}

std::string types_of(CUgraph graph) {
  std::string types = "types";
  for (const CUgraphNode node : nodes_of(graph)) {
    CUgraphNodeType type{};
    CHECK(cuGraphNodeGetType(node, &type));
    types += " " + program::numbers(type);
  }
  return types;
}

CUgraph parent_of(CUgraph child) {
  CUgraph parent = nullptr;
  CUgraphNode node = nullptr;
  CHECK(cuGraphCreate(&parent, 0));
  CHECK(cuGraphAddChildGraphNode(&node, parent, nullptr, 0, child));
  return parent;
}

}  // namespace

// The result, its reason, whether a node is named, and what the exec then adds.
SCENARIO(graph_update) {
  const Bench b;
  const auto update_graph = [&](const char* name, CUgraph before, CUgraph after) {
    const CUgraphExec exec = program::instantiate(before);
    CUgraphExecUpdateResultInfo info{};
    const CUresult result = cuGraphExecUpdate(exec, after, &info);
    observe(name, result, info.result, info.errorNode != nullptr, b.effect(exec));
  };
  using Work = std::function<void()>;
  const auto update = [&](const char* name, const Work& before, const Work& after) {
    update_graph(name, b.capture(before), b.capture(after));
  };
  const Work one = [&] { b.add(); }, two = [&] { b.add(), b.add(); }, five = [&] { b.add(5); };
  update("a parameter", one, five);
  update("the function", one, [&] { CHECK(program::noop(b.stream)); });
  update("one more node", one, two);
  update("one node fewer", two, one);
  update("no nodes", one, [] {});
  update("the edges", two, [&] { b.branch(); });
  update("a kernel becomes a copy", one, [&] { b.copy(8); });
  update("a kernel becomes a memset", one, [&] { b.set(8); });
  update("a later node's type", two, [&] { b.add(5), b.copy(8); });
  update(
      "a copy's size", [&] { b.copy(8); }, [&] { b.copy(1024); });
  update(
      "a memset's size", [&] { b.set(8); }, [&] { b.set(1024); });
  update(
      "a copy's direction", [&] { b.copy(8); },
      [&] { CHECK(cuMemcpyDtoHAsync(b.pinned, b.values, 8, b.stream)); });
  const CUdeviceptr elsewhere = program::device_memory(8 << 20);
  update(
      "a copy's allocation", [&] { b.copy(8); },
      [&] { CHECK(cuMemcpyDtoDAsync(elsewhere, b.values, 8, b.stream)); });
  update_graph("a child's parameter", parent_of(b.capture(one)), parent_of(b.capture(five)));
  update_graph("a child's size", parent_of(b.capture(one)), parent_of(b.capture(two)));
  update_graph("a kernel becomes a child", b.capture(one), parent_of(b.capture(five)));

  const CUgraph graph = b.capture(two), newer = b.capture([&] { b.add(5), b.add(7); });
  const CUgraphExec exec = program::instantiate(graph);
  CUgraphExecUpdateResultInfo info{};
  CHECK(cuGraphNodeSetEnabled(exec, nodes_of(graph)[0], 0));
  observe("a disabled node does not run", b.effect(exec));
  CHECK(cuGraphExecUpdate(exec, newer, &info));
  observe("it stays disabled in an update", b.effect(exec));
  OBSERVE("a node of the newer graph", cuGraphNodeSetEnabled(exec, nodes_of(newer)[0], 1));
  OBSERVE("a node of the first graph", cuGraphNodeSetEnabled(exec, nodes_of(graph)[0], 1));

  const float before = first_value(b.values);
  CHECK(program::spin(b.stream, 20000));
  CHECK(cuGraphLaunch(exec, b.stream));
  CHECK(cuGraphExecUpdate(exec, graph, &info));
  CHECK(cuStreamSynchronize(b.stream));
  observe("an update leaves a pending launch alone", first_value(b.values) - before);
}

SCENARIO(graph_contents) {
  const Bench b;
  program::observe_text("nothing", types_of(b.capture([] {})));
  program::observe_text("a fork and a join", types_of(b.capture([&] { b.branch(); })));
  const CUgraph mixed = b.capture([&] {
    b.add(), b.copy(8), b.set(8);
    CHECK(cuMemcpyDtoHAsync(b.pinned, b.values, 8, b.stream));
    CHECK(cuLaunchHostFunc(
        b.stream, [](void*) {}, nullptr));
    CHECK(cuEventRecordWithFlags(b.event, b.stream, CU_EVENT_RECORD_EXTERNAL));
    CHECK(cuStreamWriteValue32(b.stream, b.values + 512, 1, 0));
  });
  program::observe_text("one of each", types_of(mixed));
  const std::vector<CUgraphNode> nodes = nodes_of(mixed);
  CUDA_MEMCPY3D copy{};
  CHECK(cuGraphMemcpyNodeGetParams(nodes[3], &copy));
  observe("a copy to the host: types, width, height, depth", copy.srcMemoryType, copy.dstMemoryType,
          copy.WidthInBytes, copy.Height, copy.Depth);
  const CUgraph unified = b.capture(
      [&] { CHECK(cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(b.pinned), b.values, 8, b.stream)); });
  CHECK(cuGraphMemcpyNodeGetParams(nodes_of(unified)[0], &copy));
  observe("the same by cuMemcpyAsync: types", copy.srcMemoryType, copy.dstMemoryType);
  CUDA_KERNEL_NODE_PARAMS kernel{};
  OBSERVE("a copy", cuGraphKernelNodeGetParams(nodes[1], &kernel));
  CHECK(cuGraphKernelNodeGetParams(nodes[0], &kernel));
  observe("a kernel: its function, its third parameter", kernel.func == program::kernel("test_add"),
          *static_cast<float*>(kernel.kernelParams[2]));

  CUlibrary library = nullptr;
  CUkernel handle = nullptr;
  const char* name = nullptr;
  CHECK(cuLibraryLoadData(&library, program::kernel_image(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  CHECK(cuLibraryGetKernel(&handle, library, "test_noop"));
  const auto as_function = reinterpret_cast<CUfunction>(handle);
  const CUgraph of_kernel =
      b.capture([&] { CHECK(cuLaunchKernel(as_function, 1, 1, 1, 1, 1, 1, 0, b.stream, nullptr, nullptr)); });
  CHECK(cuGraphKernelNodeGetParams(nodes_of(of_kernel)[0], &kernel));
  observe("a CUkernel: func is null, func is it, kern is it, cuFuncGetName", kernel.func == nullptr,
          kernel.func == as_function, kernel.kern == handle, cuFuncGetName(&name, kernel.func));

  const CUgraph child = b.capture([&] { b.add(); }), parent = parent_of(child);
  CUgraph embedded = nullptr;
  CHECK(cuGraphChildGraphNodeGetGraph(nodes_of(parent)[0], &embedded));
  observe("a child is a copy", embedded != child);
  const CUgraphExec exec = program::instantiate(parent);
  OBSERVE("inside a child", cuGraphNodeSetEnabled(exec, nodes_of(embedded)[0], 1));
  OBSERVE("a child", cuGraphNodeSetEnabled(exec, nodes_of(parent)[0], 1));
  size_t room = 0;
  CUgraphNode unused = nullptr;
  OBSERVE("an array with no room", cuGraphGetNodes(parent, &unused, &room));
  OBSERVE("a node's own graph", cuGraphDestroy(embedded));
}

SCENARIO(graph_launches) {
  const Bench b;
  const CUgraph graph = b.capture([&] { b.add(); });
  observe("capture runs nothing", first_value(b.values));
  const CUgraphExec exec = program::instantiate(graph);
  CHECK(cuGraphDestroy(graph));
  observe("an exec outlives its graph", b.effect(exec));
  observe("an empty graph", b.effect(program::instantiate(b.capture([] {}))));
  OBSERVE("null", cuGraphLaunch(nullptr, b.stream));

  CHECK(program::spin(b.stream, 50000));
  CHECK(cuGraphLaunch(exec, b.stream));
  CHECK(cuGraphLaunch(exec, b.other));
  CHECK(cuStreamSynchronize(b.other));
  observe("a launch follows the exec's last one, on any stream", first_value(b.values));
  CHECK(program::spin(b.stream, 20000));
  CHECK(cuGraphLaunch(exec, b.stream));
  CHECK(cuGraphExecDestroy(exec));
  CHECK(cuStreamSynchronize(b.stream));
  observe("a launch outlives its exec", first_value(b.values));

  float pageable = 1;
  const CUgraphExec upload =
      program::instantiate(b.capture([&] { CHECK(cuMemcpyHtoDAsync(b.values, &pageable, 4, b.stream)); }));
  pageable = 10;
  b.effect(upload);
  observe("a pageable source is read at each launch", first_value(b.values));

  const CUgraphExec signal = program::instantiate(b.capture([&] {
    CHECK(program::spin(b.stream, 20000));
    b.add();
    CHECK(cuEventRecordWithFlags(b.event, b.stream, CU_EVENT_RECORD_EXTERNAL));
  }));
  OBSERVE("an event node, before a launch", cuEventQuery(b.event));
  CHECK(cuGraphLaunch(signal, b.stream));
  CHECK(cuEventSynchronize(b.event));
  observe("an event node follows the work before it", first_value(b.values));

  CUdeviceptr address = 0;
  const CUgraph allocating = b.capture([&] { CHECK(cuMemAllocAsync(&address, 8, b.stream)); });
  const CUgraphExec allocate = program::instantiate(allocating);
  CUgraph clone = nullptr;
  CUgraphExec second = nullptr;
  OBSERVE("with an allocation", cuGraphClone(&clone, allocating));
  OBSERVE("with an allocation, again", cuGraphInstantiate(&second, allocating, 0));
  OBSERVE("with an allocation", cuGraphLaunch(allocate, b.stream));
  OBSERVE("before it is freed", cuGraphLaunch(allocate, b.stream));
  CHECK(cuMemFreeAsync(address, b.stream));
  OBSERVE("after it is freed", cuGraphLaunch(allocate, b.stream));
  CHECK(cuStreamSynchronize(b.stream));
}

SCENARIO(graph_conditions) {
  const Bench b;
  for (const unsigned value : {0U, 1U}) {
    CUgraph graph = nullptr, clone = nullptr;
    CUgraphNode node = nullptr;
    CUgraphNodeParams parameters{};
    parameters.type = CU_GRAPH_NODE_TYPE_CONDITIONAL;
    parameters.conditional.type = CU_GRAPH_COND_TYPE_IF;
    parameters.conditional.size = 1;
    parameters.conditional.ctx = b.context;
    CHECK(cuGraphCreate(&graph, 0));
    CHECK(cuGraphConditionalHandleCreate(&parameters.conditional.handle, graph, b.context, value,
                                         CU_GRAPH_COND_ASSIGN_DEFAULT));
    CHECK(cuGraphAddNode(&node, graph, nullptr, nullptr, 0, &parameters));
    const CUgraph body = parameters.conditional.phGraph_out[0];
    CUgraph ended = nullptr;
    CHECK(cuStreamBeginCaptureToGraph(b.stream, body, nullptr, nullptr, 0, CU_STREAM_CAPTURE_MODE_GLOBAL));
    b.add();
    CHECK(cuStreamEndCapture(b.stream, &ended));
    const std::string name = "if " + std::to_string(value);
    program::observe_text(name, types_of(graph));
    observe(name + ": the capture gives the body, its effect", ended == body,
            b.effect(program::instantiate(graph)));
    OBSERVE(name, cuGraphClone(&clone, graph));
  }
}

SCENARIO(graph_user_objects) {
  const Bench b;
  static std::atomic<bool> destroyed = false;
  const CUgraph graph = b.capture([&] { b.add(); });
  CUuserObject object = nullptr;
  CHECK(cuUserObjectCreate(
      &object, &destroyed, [](void*) { destroyed = true; }, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
  CHECK(cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
  const CUgraphExec exec = program::instantiate(graph);
  CHECK(cuGraphDestroy(graph));
  b.effect(exec);
  observe("destroyed while an exec lives", destroyed.load());
  CHECK(cuGraphExecDestroy(exec));
  for (int i = 0; i < 5000 && !destroyed; ++i) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  observe("destroyed after the exec, with no further call", destroyed.load());
}
