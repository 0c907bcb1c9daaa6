// Adding nodes, and reading and changing their parameters in a graph or an executable graph.
#include "simulator/driver/capture.h"
#include "simulator/driver/entry.h"

namespace cutap::simulator {
namespace {

const Context& context_or_current(CUcontext handle) {
  return handle ? machine().contexts.get(handle)->usable() : current_context();
}

template <class Parameters>
Action kernel_action(const Parameters* parameters) {
  const Parameters& p = at(parameters);
  CUDA_KERNEL_NODE_PARAMS_v2 full{p.func,         p.gridDimX,  p.gridDimY,  p.gridDimZ,
                                  p.blockDimX,    p.blockDimY, p.blockDimZ, p.sharedMemBytes,
                                  p.kernelParams, p.extra,     nullptr,     nullptr};
  if constexpr (!std::is_same_v<Parameters, CUDA_KERNEL_NODE_PARAMS_v1>) {
    full.kern = p.kern;
    full.ctx = p.ctx;
  }
  const auto function = machine().functions.find(p.func);
  return make_kernel(full, function ? *function->context : context_or_current(full.ctx));
}

Action copy_action(const CUDA_MEMCPY3D* description) {
  Copy copy{{make_region(at(description))}};
  require(copy.regions.front().extent.bytes() != 0, "the copy is empty");
  return copy;
}

Action host_action(CUhostFn function, void* data) {
  require(function != nullptr, "the function is null");
  return CallHost{function, data, nullptr};
}

Action child_action(CUgraph handle) {
  const auto graph = machine().graphs.get(handle);
  require(is_copyable(*graph), "a child graph cannot have memory or conditional nodes",
          CUDA_ERROR_NOT_SUPPORTED);
  return RunChild{graph->clone()};
}

template <class Parameters>
Action allocation_action(Parameters* parameters) {
  machine().device(at(parameters).poolProps.location.id);
  const Allocate allocate = make_graph_allocation(parameters->bytesize, parameters->poolProps.location.id);
  parameters->dptr = allocate.memory->address;
  return allocate;
}

Action conditional_action(const Graph& graph, const CUDA_CONDITIONAL_NODE_PARAMS& parameters) {
  require(graph.conditions.contains(parameters.handle), "the condition was not created for this graph");
  const unsigned most = parameters.type == CU_GRAPH_COND_TYPE_IF ? 2 : 1;
  require(parameters.size != 0 && (parameters.type == CU_GRAPH_COND_TYPE_SWITCH || parameters.size <= most),
          "the number of bodies is not valid");
  Conditional conditional{parameters.type, graph.conditions.at(parameters.handle), {}};
  for (unsigned i = 0; i < parameters.size; ++i) conditional.bodies.push_back(std::make_shared<Graph>());
  return conditional;
}

Action any_action(const Graph& graph, CUgraphNodeParams* parameters) {
  CUgraphNodeParams& p = at(parameters);
  switch (p.type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
      return kernel_action(&p.kernel);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      return copy_action(&p.memcpy.copyParams);
    case CU_GRAPH_NODE_TYPE_MEMSET:
      return make_memset({p.memset.dst, p.memset.pitch, p.memset.value, p.memset.elementSize, p.memset.width,
                          p.memset.height});
    case CU_GRAPH_NODE_TYPE_HOST:
      return host_action(p.host.fn, p.host.userData);
    case CU_GRAPH_NODE_TYPE_GRAPH:
      return child_action(p.graph.graph);
    case CU_GRAPH_NODE_TYPE_EMPTY:
      return Nothing{};
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
      return WaitForEvent{machine().events.get(p.eventWait.event)};
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      return RecordEvent{machine().events.get(p.eventRecord.event)};
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
      return allocation_action(&p.alloc);
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
      return make_free(p.free.dptr);
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
      return conditional_action(graph, p.conditional);
    default:
      refuse(CUDA_ERROR_NOT_SUPPORTED, "the simulator lacks this type of node");
  }
}

Node& add_node(CUgraphNode* node, CUgraph handle, const CUgraphNode* after, size_t count, Action action) {
  Graph& graph = *machine().graphs.get(handle);
  require(node != nullptr, "there is nowhere to put the node");
  graph.add(std::move(action), resolve_nodes(graph, after, count));
  *node = publish(graph.nodes.back());
  return *graph.nodes.back();
}

void add_any_node(CUgraphNode* handle, CUgraph graph, const CUgraphNode* after, size_t count,
                  CUgraphNodeParams* p) {
  Node& node = add_node(handle, graph, after, count, any_action(*machine().graphs.get(graph), p));
  if (p->type == CU_GRAPH_NODE_TYPE_CONDITIONAL) p->conditional.phGraph_out = node.body_handles.data();
}

template <class Kind>
Kind& action_of(CUgraphNode node) {
  auto* action = std::get_if<Kind>(&machine().nodes.get(node)->action);
  require(action != nullptr, "the node is of another type");
  return *action;
}

void set_action(CUgraphNode handle, Action action) {
  Node& node = *machine().nodes.get(handle);
  require(node.action.index() == action.index() && node.nested_graphs().empty(),
          "the node is of another type");
  node.action = std::move(action);
}

// The program names a node of the source graph, so that graph must still exist.
Node& node_in_exec(CUgraphExec exec, CUgraphNode original) {
  Node* node = machine().execs.get(exec)->graph->clone_of(*machine().nodes.get(original));
  require(node != nullptr, "the executable graph was not made from that node's graph");
  return *node;
}

void set_exec_action(CUgraphExec exec, CUgraphNode original, Action action) {
  Node& node = node_in_exec(exec, original);
  require(check_update(node.action, action) == CU_GRAPH_EXEC_UPDATE_SUCCESS,
          "the node cannot be changed in that way");
  node.action = std::move(action);
}

Node& switchable_node(CUgraphExec exec, CUgraphNode original) {
  Node& node = node_in_exec(exec, original);
  require(node.type() <= CU_GRAPH_NODE_TYPE_MEMSET, "only kernel, memcpy and memset nodes can be disabled");
  return node;
}

CUDA_KERNEL_NODE_PARAMS_v2 kernel_parameters(CUgraphNode handle) {
  RunKernel& k = action_of<RunKernel>(handle);
  std::vector<void*>& pointers = machine().nodes.get(handle)->parameter_pointers;
  pointers.resize(k.code->parameters.size());
  for (size_t i = 0; i < pointers.size(); ++i) pointers[i] = &k.parameters[k.code->parameters[i].offset];
  return {k.function, k.grid.x,       k.grid.y,        k.grid.z, k.block.x, k.block.y,
          k.block.z,  k.shared_bytes, pointers.data(), nullptr,  k.kernel,  nullptr};
}

}  // namespace

// Adding a node of one type, and setting its parameters in a graph and in an executable graph.
#define CUSIM_ADD_NODE(name, version, suffix, action, ...)                                     \
  CUSIM_API(name, version, suffix, CUgraphNode* node, CUgraph graph, const CUgraphNode* after, \
            size_t count __VA_OPT__(, ) __VA_ARGS__) {                                         \
    add_node(node, graph, after, count, action);                                               \
  }
#define CUSIM_SET_NODE(name, version, suffix, action, ...) \
  CUSIM_API(name, version, suffix, CUgraphNode node, __VA_ARGS__) { set_action(node, action); }
#define CUSIM_SET_EXEC_NODE(name, version, suffix, action, ...)                       \
  CUSIM_API(name, version, suffix, CUgraphExec exec, CUgraphNode node, __VA_ARGS__) { \
    set_exec_action(exec, node, action);                                              \
  }

// clang-format off
CUSIM_ADD_NODE(cuGraphAddEmptyNode, 10000, , Nothing{}, )
CUSIM_ADD_NODE(cuGraphAddKernelNode, 10000, , kernel_action(p), const CUDA_KERNEL_NODE_PARAMS_v1* p)
CUSIM_ADD_NODE(cuGraphAddKernelNode, 12000, _v2, kernel_action(p), const CUDA_KERNEL_NODE_PARAMS_v2* p)
CUSIM_ADD_NODE(cuGraphAddMemcpyNode, 10000, , copy_action(p), const CUDA_MEMCPY3D* p, CUcontext)
CUSIM_ADD_NODE(cuGraphAddMemsetNode, 10000, , make_memset(at(p)), const CUDA_MEMSET_NODE_PARAMS* p, CUcontext)
CUSIM_ADD_NODE(cuGraphAddHostNode, 10000, , host_action(at(p).fn, at(p).userData), const CUDA_HOST_NODE_PARAMS* p)
CUSIM_ADD_NODE(cuGraphAddChildGraphNode, 10000, , child_action(child), CUgraph child)
CUSIM_ADD_NODE(cuGraphAddEventRecordNode, 11010, , RecordEvent{machine().events.get(event)}, CUevent event)
CUSIM_ADD_NODE(cuGraphAddEventWaitNode, 11010, , WaitForEvent{machine().events.get(event)}, CUevent event)
CUSIM_ADD_NODE(cuGraphAddMemAllocNode, 11040, , allocation_action(p), CUDA_MEM_ALLOC_NODE_PARAMS* p)
CUSIM_ADD_NODE(cuGraphAddMemFreeNode, 11040, , make_free(address), CUdeviceptr address)

CUSIM_SET_NODE(cuGraphKernelNodeSetParams, 10000, , kernel_action(p), const CUDA_KERNEL_NODE_PARAMS_v1* p)
CUSIM_SET_NODE(cuGraphKernelNodeSetParams, 12000, _v2, kernel_action(p), const CUDA_KERNEL_NODE_PARAMS_v2* p)
CUSIM_SET_NODE(cuGraphMemcpyNodeSetParams, 10000, , copy_action(p), const CUDA_MEMCPY3D* p)
CUSIM_SET_NODE(cuGraphMemsetNodeSetParams, 10000, , make_memset(at(p)), const CUDA_MEMSET_NODE_PARAMS* p)
CUSIM_SET_NODE(cuGraphHostNodeSetParams, 10000, , host_action(at(p).fn, at(p).userData), const CUDA_HOST_NODE_PARAMS* p)
CUSIM_SET_NODE(cuGraphNodeSetParams, 12020, , any_action(*machine().nodes.get(node)->graph, p), CUgraphNodeParams* p)

CUSIM_SET_EXEC_NODE(cuGraphExecKernelNodeSetParams, 10010, , kernel_action(p), const CUDA_KERNEL_NODE_PARAMS_v1* p)
CUSIM_SET_EXEC_NODE(cuGraphExecKernelNodeSetParams, 12000, _v2, kernel_action(p), const CUDA_KERNEL_NODE_PARAMS_v2* p)
CUSIM_SET_EXEC_NODE(cuGraphExecMemcpyNodeSetParams, 10020, , copy_action(p), const CUDA_MEMCPY3D* p, CUcontext)
CUSIM_SET_EXEC_NODE(cuGraphExecMemsetNodeSetParams, 10020, , make_memset(at(p)), const CUDA_MEMSET_NODE_PARAMS* p,
                    CUcontext)
CUSIM_SET_EXEC_NODE(cuGraphExecHostNodeSetParams, 10020, , host_action(at(p).fn, at(p).userData),
                    const CUDA_HOST_NODE_PARAMS* p)
CUSIM_SET_EXEC_NODE(cuGraphExecChildGraphNodeSetParams, 11010, , child_action(child), CUgraph child)
CUSIM_SET_EXEC_NODE(cuGraphExecNodeSetParams, 12020, , any_action(*machine().nodes.get(node)->graph, p),
                    CUgraphNodeParams* p)
// clang-format on

CUSIM_API(cuGraphAddNode, 12020, , CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
          CUgraphNodeParams* parameters) {
  add_any_node(node, graph, after, count, parameters);
}

CUSIM_API(cuGraphAddNode, 12030, _v2, CUgraphNode* node, CUgraph graph, const CUgraphNode* after,
          const CUgraphEdgeData*, size_t count, CUgraphNodeParams* parameters) {
  add_any_node(node, graph, after, count, parameters);
}

CUSIM_API(cuGraphConditionalHandleCreate, 12030, , CUgraphConditionalHandle* condition, CUgraph handle,
          CUcontext context, unsigned value, unsigned flags) {
  Graph& graph = *machine().graphs.get(handle);
  machine().contexts.get(context);
  at(condition) = uint64_t{graph.id} << 32 | graph.conditions.size();
  graph.conditions[*condition] = flags & CU_GRAPH_COND_ASSIGN_DEFAULT ? value : 0;
}

CUSIM_API(cuGraphNodeGetType, 10000, , CUgraphNode node, CUgraphNodeType* type) {
  at(type) = machine().nodes.get(node)->type();
}

CUSIM_API(cuGraphKernelNodeGetParams, 10000, , CUgraphNode node, CUDA_KERNEL_NODE_PARAMS_v1* parameters) {
  const auto p = kernel_parameters(node);
  at(parameters) = {p.func,      p.gridDimX,  p.gridDimY,       p.gridDimZ,     p.blockDimX,
                    p.blockDimY, p.blockDimZ, p.sharedMemBytes, p.kernelParams, nullptr};
}

CUSIM_API(cuGraphKernelNodeGetParams, 12000, _v2, CUgraphNode node, CUDA_KERNEL_NODE_PARAMS_v2* parameters) {
  at(parameters) = kernel_parameters(node);
}

CUSIM_API(cuGraphMemcpyNodeGetParams, 10000, , CUgraphNode node, CUDA_MEMCPY3D* parameters) {
  const auto& [to, from, extent, staged] = action_of<Copy>(node).regions.front();
  CUDA_MEMCPY3D& p = at(parameters) = {};
  p.dstMemoryType = to.on_host() ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
  p.dstHost = to.on_host() ? pointer_to(to.address) : nullptr;
  p.dstDevice = to.on_host() ? 0 : to.address;
  p.dstPitch = to.pitch;
  p.dstHeight = to.pitch ? to.layer_pitch / to.pitch : 0;
  p.srcMemoryType = from.on_host() ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
  p.srcHost = from.on_host() ? pointer_to(from.address) : nullptr;
  p.srcDevice = from.on_host() ? 0 : from.address;
  p.srcPitch = from.pitch;
  p.srcHeight = from.pitch ? from.layer_pitch / from.pitch : 0;
  std::tie(p.WidthInBytes, p.Height, p.Depth) = std::tie(extent.width, extent.height, extent.depth);
}

CUSIM_API(cuGraphMemsetNodeGetParams, 10000, , CUgraphNode node, CUDA_MEMSET_NODE_PARAMS* parameters) {
  const auto& [to, extent, value, element_size] = action_of<Memset>(node);
  at(parameters) = {to.address, to.pitch, value, element_size, extent.width / element_size, extent.height};
}

CUSIM_API(cuGraphHostNodeGetParams, 10000, , CUgraphNode node, CUDA_HOST_NODE_PARAMS* parameters) {
  at(parameters) = {action_of<CallHost>(node).function, action_of<CallHost>(node).data};
}

CUSIM_API(cuGraphChildGraphNodeGetGraph, 10000, , CUgraphNode node, CUgraph* graph) {
  at(graph) = action_of<RunChild>(node).graph->handle;
}

CUSIM_API(cuGraphEventRecordNodeGetEvent, 11010, , CUgraphNode node, CUevent* event) {
  at(event) = action_of<RecordEvent>(node).event->handle;
}

CUSIM_API(cuGraphEventWaitNodeGetEvent, 11010, , CUgraphNode node, CUevent* event) {
  at(event) = action_of<WaitForEvent>(node).event->handle;
}

CUSIM_API(cuGraphNodeSetEnabled, 11060, , CUgraphExec exec, CUgraphNode node, unsigned enabled) {
  switchable_node(exec, node).enabled = enabled != 0;
}

CUSIM_API(cuGraphNodeGetEnabled, 11060, , CUgraphExec exec, CUgraphNode node, unsigned* enabled) {
  at(enabled) = switchable_node(exec, node).enabled;
}

}  // namespace cutap::simulator
