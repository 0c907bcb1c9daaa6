#include "simulator/driver/graph.h"

#include <algorithm>
#include <queue>
#include <unordered_map>

#include "simulator/driver/machine.h"

namespace cutap::simulator {

UserObject::~UserObject() {
  machine().scheduler.run_on_host([function = destroy, argument = data] { function(argument); });
}

CUgraphNodeType Node::type() const {
  constexpr CUgraphNodeType kInOrderOfAction[] = {
      CU_GRAPH_NODE_TYPE_EMPTY,       CU_GRAPH_NODE_TYPE_KERNEL,       CU_GRAPH_NODE_TYPE_MEMCPY,
      CU_GRAPH_NODE_TYPE_MEMSET,      CU_GRAPH_NODE_TYPE_HOST,         CU_GRAPH_NODE_TYPE_GRAPH,
      CU_GRAPH_NODE_TYPE_CONDITIONAL, CU_GRAPH_NODE_TYPE_EVENT_RECORD, CU_GRAPH_NODE_TYPE_WAIT_EVENT,
      CU_GRAPH_NODE_TYPE_MEM_ALLOC,   CU_GRAPH_NODE_TYPE_MEM_FREE,     CU_GRAPH_NODE_TYPE_BATCH_MEM_OP,
      CU_GRAPH_NODE_TYPE_BATCH_MEM_OP};
  static_assert(std::size(kInOrderOfAction) == std::variant_size_v<Action>);
  return kInOrderOfAction[action.index()];
}

std::vector<std::shared_ptr<Graph>> Node::nested_graphs() const {
  if (const auto* child = std::get_if<RunChild>(&action)) return {child->graph};
  if (const auto* conditional = std::get_if<Conditional>(&action)) return conditional->bodies;
  return {};
}

Graph::Graph() : id(++machine().last_graph_id) {}

Node& Graph::add(Action action, std::vector<Node*> dependencies) {
  Node& node = *nodes.emplace_back(std::make_shared<Node>());
  node.graph = this;
  node.id = uint64_t{id} << 32 | nodes_added++;
  node.action = std::move(action);
  node.dependencies = std::move(dependencies);
  for (const auto& graph : node.nested_graphs()) graph->nested = true;
  return node;
}

std::shared_ptr<Graph> Graph::clone() const {
  auto copy = std::make_shared<Graph>();
  copy->user_objects = user_objects;
  std::unordered_map<const Node*, Node*> copies;
  for (const auto& node : nodes) {
    Action action = node->action;
    if (auto* child = std::get_if<RunChild>(&action)) child->graph = child->graph->clone();
    if (auto* conditional = std::get_if<Conditional>(&action)) {
      for (auto& body : conditional->bodies) body = body->clone();
    }
    Node& added = copy->add(std::move(action), node->dependencies);
    added.cloned_from = node->id;
    copies[node.get()] = &added;
  }
  for (const auto& node : copy->nodes) {
    for (Node*& dependency : node->dependencies) dependency = copies[dependency];
  }
  return copy;
}

std::vector<const Node*> Graph::order() const {
  std::unordered_map<const Node*, std::vector<size_t>> dependents;
  std::vector<size_t> waiting_for(nodes.size());
  std::priority_queue<size_t> ready;
  for (size_t index = 0; index < nodes.size(); ++index) {
    for (const Node* dependency : nodes[index]->dependencies) dependents[dependency].push_back(index);
    waiting_for[index] = nodes[index]->dependencies.size();
    if (waiting_for[index] == 0) ready.push(index);
  }
  std::vector<const Node*> ordered;
  while (!ready.empty()) {
    ordered.push_back(nodes[ready.top()].get());
    ready.pop();
    for (const size_t index : dependents[ordered.back()]) {
      if (--waiting_for[index] == 0) ready.push(index);
    }
  }
  return ordered;
}

Node* Graph::clone_of(const Node& original) const {
  for (const auto& node : nodes) {
    if (node->cloned_from == original.id) return node.get();
    for (const auto& graph : node->nested_graphs()) {
      if (Node* found = graph->clone_of(original)) return found;
    }
  }
  return nullptr;
}

bool Graph::contains(CUgraphNodeType type) const {
  return std::any_of(nodes.begin(), nodes.end(), [type](const auto& node) {
    const auto graphs = node->nested_graphs();
    return node->type() == type || std::any_of(graphs.begin(), graphs.end(),
                                               [type](const auto& graph) { return graph->contains(type); });
  });
}

bool is_copyable(const Graph& graph) {
  return !graph.contains(CU_GRAPH_NODE_TYPE_MEM_ALLOC) && !graph.contains(CU_GRAPH_NODE_TYPE_MEM_FREE) &&
         !graph.contains(CU_GRAPH_NODE_TYPE_CONDITIONAL);
}

CUgraph publish(const std::shared_ptr<Graph>& graph) {
  for (const auto& node : graph->nodes) publish(node);
  return machine().graphs.add(graph);
}

CUgraphNode publish(const std::shared_ptr<Node>& node) {
  for (const auto& graph : node->nested_graphs()) node->body_handles.push_back(publish(graph));
  return machine().nodes.add(node);
}

void withdraw(Graph& graph) {
  for (const auto& node : graph.nodes) withdraw(*node);
  machine().graphs.remove(std::exchange(graph.handle, nullptr));
}

void withdraw(Node& node) {
  for (const auto& graph : node.nested_graphs()) withdraw(*graph);
  machine().nodes.remove(std::exchange(node.handle, nullptr));
}

std::vector<Node*> resolve_nodes(const Graph& graph, const CUgraphNode* handles, size_t count) {
  require(handles || count == 0, "the list of nodes is null");
  std::vector<Node*> nodes;
  for (size_t i = 0; i < count; ++i) {
    Node* node = machine().nodes.get(handles[i]).get();
    require(node->graph == &graph, "a node belongs to another graph");
    require(std::find(nodes.begin(), nodes.end(), node) == nodes.end(), "a node is listed twice");
    nodes.push_back(node);
  }
  return nodes;
}

}  // namespace cutap::simulator
