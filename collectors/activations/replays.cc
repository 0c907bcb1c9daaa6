#include "collectors/activations/replays.h"

#include <algorithm>
#include <utility>

namespace cutap::activations {

Outcome Replays::add(uint64_t capture, device::Device& device, const Firing& firing, device::Stream stream) {
  std::shared_ptr<Recording> recording;
  bool first = false;
  {
    const std::lock_guard lock(mutex_);
    for (auto [at, end] = capturing_.equal_range(capture); at != end; ++at) {
      if (&at->second->device() == &device) recording = at->second;
    }
    first = !recording;
    if (first) recording = capturing_.emplace(capture, std::make_shared<Recording>(device, taps_))->second;
  }
  if (first) sweep();
  return recording->add(firing, stream);
}

void Replays::capture_ended(uint64_t capture, Handle graph, bool succeeded, bool fresh) {
  const std::lock_guard lock(mutex_);
  if (fresh) forget_graph(graph, /*stale=*/true);
  const auto [first, last] = capturing_.equal_range(capture);
  for (auto at = first; at != last; ++at) {
    const std::vector<Handle> nodes = at->second->finish();
    if (graph == nullptr) continue;
    Graph& holder = graphs_[graph];
    holder.uses.push_back({at->second, succeeded});
    holder.nodes.insert(holder.nodes.end(), nodes.begin(), nodes.end());
    for (const Handle node : nodes) nodes_.emplace(node, at->second);
  }
  capturing_.erase(first, last);
}

// A recording that a graph holds twice writes its slots twice in one launch.
void Replays::gather_uses(Handle graph, bool ordered, std::vector<Use>& uses, int depth) const {
  const auto found = graphs_.find(graph);
  if (found == graphs_.end() || depth > 64) return;
  for (const Use& use : found->second.uses) {
    const auto twin =
        std::find_if(uses.begin(), uses.end(), [&](const Use& u) { return u.recording == use.recording; });
    if (twin != uses.end()) {
      twin->ordered = false;
    } else {
      uses.push_back({use.recording, ordered && use.ordered});
    }
  }
  for (const Handle body : found->second.bodies) gather_uses(body, false, uses, depth + 1);
}

// A stale entry is one whose handle has come round again. Its graph was part of another, in a way that we did
// not see, and whatever was instantiated from that one may still run it.
void Replays::forget_graph(Handle graph, bool stale) {
  const auto gone = graphs_.extract(graph);
  if (!gone) return;
  for (const Use& use : gone.mapped().uses) {
    if (stale) use.recording->lose_track();
  }
  for (const Handle node : gone.mapped().nodes) nodes_.erase(node);
  for (const Handle body : gone.mapped().bodies) forget_graph(body, stale);
}

void Replays::graph_destroyed(Handle graph) {
  const std::lock_guard lock(mutex_);
  forget_graph(graph, /*stale=*/false);
}

void Replays::graph_cloned(Handle clone, Handle original, const std::function<Handle(Handle node)>& twin) {
  std::unique_lock lock(mutex_);
  forget_graph(clone, /*stale=*/true);
  std::vector<Use> uses;
  gather_uses(original, true, uses);
  if (uses.empty()) return;
  graphs_[clone].uses = std::move(uses);

  std::vector<std::pair<Handle, std::weak_ptr<Recording>>> nodes;
  for (const Handle node : graphs_[original].nodes) {
    const auto [first, last] = nodes_.equal_range(node);
    nodes.insert(nodes.end(), first, last);
  }
  lock.unlock();
  for (auto& node : nodes) node.first = twin(node.first);
  lock.lock();
  for (const auto& node : nodes) {
    if (node.first != nullptr) graphs_[clone].nodes.push_back(nodes_.insert(node)->first);
  }
}

void Replays::child_added(Handle parent, Handle node, Handle child) {
  const std::lock_guard lock(mutex_);
  std::vector<Use> uses;
  gather_uses(child, true, uses);
  for (Use& use : uses) {
    Graph& holder = graphs_[parent];
    holder.nodes.push_back(node);
    nodes_.emplace(node, use.recording);
    holder.uses.push_back(std::move(use));
  }
}

void Replays::body_added(Handle parent, Handle body) {
  const std::lock_guard lock(mutex_);
  forget_graph(body, /*stale=*/true);
  graphs_[parent].bodies.push_back(body);
}

void Replays::node_edited(Handle node, Handle child) {
  const std::lock_guard lock(mutex_);
  for (auto [at, end] = nodes_.equal_range(node); at != end; ++at) {
    if (const auto recording = at->second.lock()) recording->lose_track();
  }
  std::vector<Use> uses;
  gather_uses(child, false, uses);
  for (const Use& use : uses) use.recording->lose_track();
}

void Replays::retire(const Launch& bindings) {
  if (bindings) retired_.insert(retired_.end(), bindings->begin(), bindings->end());
}

void Replays::bind(Handle exec, Handle graph, bool device_launchable) {
  std::unique_lock lock(mutex_);
  std::vector<Use> uses;
  gather_uses(graph, true, uses);
  auto known = execs_.find(exec);
  if (known == execs_.end()) {
    if (uses.empty()) return;
    known = execs_.emplace(exec, Exec{++serial_, device_launchable, nullptr}).first;
    filter_[bucket(exec)].fetch_add(1);
  }
  Exec& entry = known->second;
  auto bindings = std::make_shared<Bindings>();
  for (const Use& use : uses) {
    if (entry.device_launchable) use.recording->lose_track();
    const auto binding = bindings->emplace_back(std::make_shared<Binding>());
    binding->recording = use.recording;
    binding->exec_serial = entry.serial;
    binding->ordered = use.ordered;
    binding->scratch = use.recording->make_scratch();
    bindings_.emplace(use.recording.get(), binding);
  }
  retire(std::exchange(entry.bindings, std::move(bindings)));
  // A program that updates at every step must not outrun the sweep of the housekeeping thread.
  const bool crowded = retired_.size() >= 32;
  lock.unlock();
  if (crowded) sweep();
}

bool Replays::has(Handle exec) {
  const std::lock_guard lock(mutex_);
  return execs_.contains(exec);
}

void Replays::exec_destroyed(Handle exec) {
  if (!may_be_tapped(exec)) return;
  const std::lock_guard lock(mutex_);
  if (const auto gone = execs_.extract(exec)) {
    filter_[bucket(exec)].fetch_sub(1);
    retire(gone.mapped().bindings);
  }
}

}  // namespace cutap::activations
