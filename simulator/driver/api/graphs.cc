// Graphs, their edges and their user objects.
#include <algorithm>

#include "simulator/driver/capture.h"
#include "simulator/driver/entry.h"

namespace cutap::simulator {
namespace {

// With a null array it gives the count. Otherwise it fills the array and pads it with nulls.
void list_nodes(const std::vector<const Node*>& nodes, CUgraphNode* handles, size_t* count) {
  for (size_t i = 0; handles && i < at(count); ++i)
    handles[i] = i < nodes.size() ? nodes[i]->handle : nullptr;
  at(count) = handles ? std::min(*count, nodes.size()) : nodes.size();
}

template <class Predicate>
std::vector<const Node*> nodes_where(const Graph& graph, Predicate wanted) {
  std::vector<const Node*> nodes;
  for (const auto& node : graph.nodes) {
    if (wanted(*node)) nodes.push_back(node.get());
  }
  return nodes;
}

bool depends_on(const Node& node, const Node* other) {
  return std::find(node.dependencies.begin(), node.dependencies.end(), other) != node.dependencies.end();
}

void clear_edge_data(CUgraphEdgeData* data, size_t* count) {
  if (data) std::fill_n(data, at(count), CUgraphEdgeData{});
}

void list_edges(CUgraph graph, CUgraphNode* from, CUgraphNode* to, size_t* count) {
  require(!from == !to, "only one of the arrays is null");
  std::vector<const Node*> sources, targets;
  for (const auto& node : machine().graphs.get(graph)->nodes) {
    sources.insert(sources.end(), node->dependencies.begin(), node->dependencies.end());
    targets.resize(sources.size(), node.get());
  }
  size_t room = at(count);
  list_nodes(sources, from, &room);
  list_nodes(targets, to, count);
}

void list_dependencies(CUgraphNode node, CUgraphNode* handles, size_t* count) {
  const std::vector<Node*>& dependencies = machine().nodes.get(node)->dependencies;
  list_nodes({dependencies.begin(), dependencies.end()}, handles, count);
}

void list_dependents(CUgraphNode handle, CUgraphNode* handles, size_t* count) {
  const Node* node = machine().nodes.get(handle).get();
  list_nodes(nodes_where(*node->graph, [&](const Node& other) { return depends_on(other, node); }), handles,
             count);
}

void change_edges(CUgraph handle, const CUgraphNode* from, const CUgraphNode* to, size_t count, bool add) {
  const auto graph = machine().graphs.get(handle);
  for (size_t i = 0; i < count; ++i) {
    const CUgraphNode ends[] = {at(from + i), at(to + i)};
    const auto nodes = resolve_nodes(*graph, ends, 2);
    require(depends_on(*nodes[1], nodes[0]) != add,
            add ? "the edge exists already" : "there is no such edge");
    if (add) {
      nodes[1]->dependencies.push_back(nodes[0]);
    } else {
      std::erase(nodes[1]->dependencies, nodes[0]);
    }
  }
}

std::shared_ptr<UserObject> user_object(CUuserObject handle) {
  return at(reinterpret_cast<UserObject*>(handle)).shared_from_this();
}

void change_program_references(const std::shared_ptr<UserObject>& object, int64_t change) {
  require(change != 0 && object->program_references + change >= 0, "the count of references is not valid");
  object->program_references = static_cast<unsigned>(object->program_references + change);
  object->self = object->program_references != 0 ? object : nullptr;
}

}  // namespace

CUSIM_API(cuGraphCreate, 10000, , CUgraph* graph, unsigned flags) {
  require(graph && flags == 0, "an argument is not valid");
  *graph = publish(std::make_shared<Graph>());
}

CUSIM_API(cuGraphClone, 10000, , CUgraph* clone, CUgraph handle) {
  const auto graph = machine().graphs.get(handle);
  require(is_copyable(*graph), "a graph with memory or conditional nodes cannot be cloned",
          CUDA_ERROR_NOT_SUPPORTED);
  at(clone) = publish(graph->clone());
}

CUSIM_API(cuGraphDestroy, 10000, , CUgraph handle) {
  const auto graph = machine().graphs.get(handle);
  require(!graph->nested, "a node owns that graph");
  for (const auto& capture : machine().captures) {
    require(capture->graph != graph, "a capture owns that graph", CUDA_ERROR_ILLEGAL_STATE);
  }
  withdraw(*graph);
}

CUSIM_API(cuGraphNodeFindInClone, 10000, , CUgraphNode* found, CUgraphNode original, CUgraph clone) {
  const Node* node = machine().graphs.get(clone)->clone_of(*machine().nodes.get(original));
  require(node != nullptr, "the clone has no such node");
  at(found) = node->handle;
}

CUSIM_API(cuGraphGetNodes, 10000, , CUgraph graph, CUgraphNode* nodes, size_t* count) {
  list_nodes(nodes_where(*machine().graphs.get(graph), [](const Node&) { return true; }), nodes, count);
}

CUSIM_API(cuGraphGetRootNodes, 10000, , CUgraph graph, CUgraphNode* nodes, size_t* count) {
  list_nodes(nodes_where(*machine().graphs.get(graph), [](const Node& n) { return n.dependencies.empty(); }),
             nodes, count);
}

CUSIM_API(cuGraphGetEdges, 10000, , CUgraph graph, CUgraphNode* from, CUgraphNode* to, size_t* count) {
  list_edges(graph, from, to, count);
}

CUSIM_API(cuGraphGetEdges, 12030, _v2, CUgraph graph, CUgraphNode* from, CUgraphNode* to,
          CUgraphEdgeData* data, size_t* count) {
  clear_edge_data(data, count);
  list_edges(graph, from, to, count);
}

CUSIM_API(cuGraphNodeGetDependencies, 10000, , CUgraphNode node, CUgraphNode* nodes, size_t* count) {
  list_dependencies(node, nodes, count);
}

CUSIM_API(cuGraphNodeGetDependencies, 12030, _v2, CUgraphNode node, CUgraphNode* nodes, CUgraphEdgeData* data,
          size_t* count) {
  clear_edge_data(data, count);
  list_dependencies(node, nodes, count);
}

CUSIM_API(cuGraphNodeGetDependentNodes, 10000, , CUgraphNode node, CUgraphNode* nodes, size_t* count) {
  list_dependents(node, nodes, count);
}

CUSIM_API(cuGraphNodeGetDependentNodes, 12030, _v2, CUgraphNode node, CUgraphNode* nodes,
          CUgraphEdgeData* data, size_t* count) {
  clear_edge_data(data, count);
  list_dependents(node, nodes, count);
}

CUSIM_API(cuGraphAddDependencies, 10000, , CUgraph graph, const CUgraphNode* from, const CUgraphNode* to,
          size_t count) {
  change_edges(graph, from, to, count, true);
}

CUSIM_API(cuGraphAddDependencies, 12030, _v2, CUgraph graph, const CUgraphNode* from, const CUgraphNode* to,
          const CUgraphEdgeData*, size_t count) {
  change_edges(graph, from, to, count, true);
}

CUSIM_API(cuGraphRemoveDependencies, 10000, , CUgraph graph, const CUgraphNode* from, const CUgraphNode* to,
          size_t count) {
  change_edges(graph, from, to, count, false);
}

CUSIM_API(cuGraphRemoveDependencies, 12030, _v2, CUgraph graph, const CUgraphNode* from,
          const CUgraphNode* to, const CUgraphEdgeData*, size_t count) {
  change_edges(graph, from, to, count, false);
}

CUSIM_API(cuGraphDestroyNode, 10000, , CUgraphNode handle) {
  const auto node = machine().nodes.get(handle);
  withdraw(*node);
  std::erase(node->graph->nodes, node);
  for (const auto& other : node->graph->nodes) std::erase(other->dependencies, node.get());
}

CUSIM_API(cuUserObjectCreate, 11030, , CUuserObject* handle, void* data, CUhostFn destroy,
          unsigned references, unsigned flags) {
  require(handle && destroy && references != 0 && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC,
          "an argument is not valid");
  const auto object = std::make_shared<UserObject>();
  object->destroy = destroy;
  object->data = data;
  change_program_references(object, references);
  *handle = reinterpret_cast<CUuserObject>(object.get());
}

CUSIM_API(cuUserObjectRetain, 11030, , CUuserObject object, unsigned count) {
  change_program_references(user_object(object), count);
}

CUSIM_API(cuUserObjectRelease, 11030, , CUuserObject object, unsigned count) {
  change_program_references(user_object(object), -int64_t{count});
}

CUSIM_API(cuGraphRetainUserObject, 11030, , CUgraph graph, CUuserObject handle, unsigned count,
          unsigned flags) {
  auto& references = machine().graphs.get(graph)->user_objects;
  const auto object = user_object(handle);
  if (flags == CU_GRAPH_USER_OBJECT_MOVE) change_program_references(object, -int64_t{count});
  references.insert(references.end(), count, object);
}

CUSIM_API(cuGraphReleaseUserObject, 11030, , CUgraph graph, CUuserObject handle, unsigned count) {
  auto& references = machine().graphs.get(graph)->user_objects;
  const auto object = user_object(handle);
  require(std::count(references.begin(), references.end(), object) >= count,
          "the graph has fewer references than that");
  for (unsigned i = 0; i < count; ++i)
    references.erase(std::find(references.begin(), references.end(), object));
}

}  // namespace cutap::simulator
