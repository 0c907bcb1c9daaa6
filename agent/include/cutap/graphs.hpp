// cutap/graphs.h for C++17 and later. Failures throw cutap::Error.
#pragma once

#include <cutap/graphs.h>

#include <cutap/core.hpp>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <vector>

namespace cutap {

// A handle: its copies are the same pool.
class GraphPool {
 public:
  GraphPool() {
    cutap_graph_pool* pool = nullptr;
    check(cutap_graph_pool_create(&pool));
    pool_.reset(pool, cutap_graph_pool_release);
  }
  explicit GraphPool(cutap_graph_pool* pool) {
    cutap_graph_pool_retain(pool);
    pool_.reset(pool, cutap_graph_pool_release);
  }

  // Device memory, also during a capture. It returns to the pool with its last owner.
  std::shared_ptr<void> allocate(size_t bytes) const {
    void* data = nullptr;
    check(cutap_graph_pool_allocate(get(), bytes, &data));
    return {data, [pool = pool_](void* block) { cutap_graph_pool_free(pool.get(), block); }};
  }

  size_t reserved_bytes() const { return cutap_graph_pool_reserved_bytes(get()); }
  cutap_graph_pool* get() const { return pool_.get(); }

 private:
  std::shared_ptr<cutap_graph_pool> pool_;
};

struct GraphOptions {
  std::string name{};
  GraphPool pool{};
  int32_t capture_mode = CUTAP_CAPTURE_GLOBAL;
  bool keep_source = false;
};

class Graph {
 public:
  explicit Graph(const GraphOptions& options = {}) : graph_(nullptr, cutap_graph_destroy) {
    const cutap_graph_options given{sizeof given, options.name.c_str(), options.pool.get(),
                                    options.capture_mode, options.keep_source};
    cutap_graph* graph = nullptr;
    check(cutap_graph_create(&given, &graph));
    graph_.reset(graph);
  }
  // Uses a graph that something else owns.
  explicit Graph(cutap_graph& borrowed) : graph_(&borrowed, [](cutap_graph*) {}) {}

  // Without a stream, it captures on a side stream: see stream().
  void begin_capture(CUstream_st* stream = nullptr) {
    check(cutap_graph_begin_capture(graph_.get(), stream));
  }
  void end_capture() { check(cutap_graph_end_capture(graph_.get())); }
  void instantiate() { check(cutap_graph_instantiate(graph_.get())); }
  void replay(CUstream_st* stream) { check(cutap_graph_replay(graph_.get(), stream)); }
  void reset() noexcept { cutap_graph_reset(graph_.get()); }

  CUstream_st* stream() const { return cutap_graph_stream(graph_.get()); }
  CUgraph_st* source() const { return cutap_graph_source(graph_.get()); }
  CUgraphExec_st* exec() const { return cutap_graph_exec(graph_.get()); }
  GraphPool pool() const { return GraphPool(cutap_graph_memory_pool(graph_.get())); }

 private:
  std::unique_ptr<cutap_graph, void (*)(cutap_graph*)> graph_;
};

// Captures what is sent to stream() while it lives. An exception that passes ends the capture and resets the
// graph. Otherwise the destructor ends the capture, and throws if that fails.
class CaptureScope {
 public:
  explicit CaptureScope(Graph& graph, CUstream_st* stream = nullptr) : graph_(graph) {
    graph.begin_capture(stream);
  }
  CaptureScope(const CaptureScope&) = delete;
  CaptureScope& operator=(const CaptureScope&) = delete;
  ~CaptureScope() noexcept(false) {
    if (std::uncaught_exceptions() > exceptions_) {
      graph_.reset();
    } else if (stream() != nullptr) {
      graph_.end_capture();
    }
  }

  CUstream_st* stream() const { return graph_.stream(); }

 private:
  Graph& graph_;
  int exceptions_ = std::uncaught_exceptions();
};

inline void name_graph(CUgraphExec_st* exec, const std::string& name) {
  check(cutap_name_graph(exec, name.c_str()));
}

// ---- The runner

using RunnerInput = cutap_runner_input;

// What a runner's work is called with. It must send everything to `stream`, and find its inputs in `inputs`.
struct RunnerStep {
  uint64_t key;
  CUstream_st* stream;
  void* const* inputs;
  const GraphPool& pool;
};

struct RunnerOptions {
  static constexpr cutap_runner_options kDefaults = CUTAP_RUNNER_OPTIONS_INIT;

  std::string name = "runner";
  GraphPool pool{};
  int32_t capture_mode = kDefaults.capture_mode;
  uint32_t warm_up_calls = kDefaults.warm_up_calls;
  uint32_t rerecord_limit = kDefaults.rerecord_limit;
  uint32_t shape_warn_limit = kDefaults.shape_warn_limit;
  uint32_t shape_limit = kDefaults.shape_limit;
};

// The default policy. Derive from it, and hide the members that you want otherwise.
struct RunnerPolicy {
  // Whether this call should use a graph.
  bool should_wrap(uint64_t /*key*/, const std::vector<RunnerInput>& /*inputs*/) { return true; }

  // How to capture `work(stream)` into `graph`.
  template <class Work>
  auto wrap(Graph& graph, Work&& work) {
    const CaptureScope capture(graph);
    return work(capture.stream());
  }

  // What the caller gets after a replay on `stream`, given what the work returned when it was captured.
  template <class Result>
  Result wrap_result(const Result& captured, CUstream_st* /*stream*/) {
    return captured;
  }
};

// Warms up, captures and replays `Result work(const RunnerStep&)` for each shape key. Device memory in a
// result is valid until the next call of a runner on the same pool.
template <class Work, class Policy = RunnerPolicy>
class Runner {
 public:
  using Result = std::invoke_result_t<Work&, const RunnerStep&>;

  explicit Runner(Work work, const RunnerOptions& options = {}, Policy policy = {},
                  const char* file = __builtin_FILE(), int line = __builtin_LINE())
      : work_(std::move(work)), policy_(std::move(policy)), pool_(options.pool) {
    const cutap_runner_options given{sizeof given,
                                     options.name.c_str(),
                                     file,
                                     pool_.get(),
                                     line,
                                     options.capture_mode,
                                     options.warm_up_calls,
                                     options.rerecord_limit,
                                     options.shape_warn_limit,
                                     options.shape_limit};
    cutap_runner* runner = nullptr;
    check(cutap_runner_create(&given, &runner));
    runner_.reset(runner);
  }

  Result operator()(uint64_t key, const std::vector<RunnerInput>& inputs, CUstream_st* stream) {
    const cutap_runner_step step = plan(key, inputs, stream);
    if (step.action == CUTAP_STEP_EAGER) return work_(RunnerStep{key, stream, step.inputs, pool_});
    Graph graph(*step.graph);
    if (step.action == CUTAP_STEP_CAPTURE && !capture(key, graph, step.inputs)) {
      return work_(RunnerStep{key, stream, plan(key, inputs, stream).inputs, pool_});
    }
    graph.replay(stream);
    if constexpr (!std::is_void_v<Result>) return policy_.wrap_result(results_.at(key), stream);
  }

 private:
  cutap_runner_step plan(uint64_t key, const std::vector<RunnerInput>& inputs, CUstream_st* stream) {
    cutap_runner_step step{};
    step.size = sizeof step;
    check(cutap_runner_plan(runner_.get(), key, inputs.data(), inputs.size(),
                            policy_.should_wrap(key, inputs), stream, &step));
    return step;
  }

  bool capture(uint64_t key, Graph& graph, void* const* inputs) {
    const auto work = [&](CUstream_st* stream) { return work_(RunnerStep{key, stream, inputs, pool_}); };
    results_.erase(key);
    try {
      if constexpr (std::is_void_v<Result>) {
        policy_.wrap(graph, work);
      } else {
        results_.emplace(key, policy_.wrap(graph, work));
      }
      return true;
    } catch (const std::exception& error) {
      check(cutap_runner_capture_failed(runner_.get(), key, error.what()));
      return false;
    }
  }

  Work work_;
  Policy policy_;
  GraphPool pool_;
  std::unique_ptr<cutap_runner, void (*)(cutap_runner*)> runner_{nullptr, cutap_runner_destroy};
  std::unordered_map<uint64_t, std::conditional_t<std::is_void_v<Result>, char, Result>> results_;
};

// ---- Launch callbacks

// Calls its callbacks around every launch while it lives. Either may be empty, and neither may throw.
class LaunchSubscription {
 public:
  using Callback = std::function<void(const cutap_launch&)>;

  explicit LaunchSubscription(Callback on_enter, Callback on_exit = nullptr)
      : on_enter_(std::move(on_enter)), on_exit_(std::move(on_exit)) {
    check(cutap_subscribe_launches(call<&LaunchSubscription::on_enter_>, call<&LaunchSubscription::on_exit_>,
                                   this, &subscription_));
  }
  LaunchSubscription(const LaunchSubscription&) = delete;
  LaunchSubscription& operator=(const LaunchSubscription&) = delete;
  ~LaunchSubscription() { cutap_unsubscribe_launches(subscription_); }

 private:
  template <Callback LaunchSubscription::*Member>
  static void call(const cutap_launch* launch, void* self) noexcept {
    if (const Callback& callback = static_cast<LaunchSubscription*>(self)->*Member) callback(*launch);
  }

  Callback on_enter_;
  Callback on_exit_;
  uint64_t subscription_ = 0;
};

}  // namespace cutap
