// Runs device work as late as CUDA allows: only what a synchronisation or a repeated query depends on, or
// what has waited for CUSIM_LAG_MS. Its times come from a simulated clock on which nothing was held back.
// Everything here needs the simulator's lock; the functions that wait release it meanwhile.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "simulator/driver/action.h"

namespace cutap::simulator {

struct Work;

// A stream's unfinished work, which outlives the stream.
struct Queue {
  std::shared_ptr<Context> context;
  uint32_t stream_id = 0;
  bool legacy = false, blocking = false;
  std::deque<std::shared_ptr<Work>> pending;
  uint64_t last_end_ns = 0;
};

struct Work {
  enum class State { waiting, on_host, running, finished };

  Action action;
  std::vector<std::shared_ptr<Work>> after;  // beyond the earlier work of its own queue
  std::shared_ptr<Work> replay_start;        // on a replay's last work: its first, from which it is timed
  std::shared_ptr<void> keeps_alive;
  uint64_t ticket = 0;  // the tracer's

  std::shared_ptr<Queue> queue;
  State state = State::waiting;
  int64_t polls = 0;
  uint64_t submitted_ns = 0, start_ns = 0, end_ns = 0;
};

class Scheduler {
 public:
  std::shared_ptr<Work> enqueue(const std::shared_ptr<Queue>& queue, Work work);
  // Blocks, as a real launch does, while the queue is full.
  void make_room(Queue& queue);
  // The last work of everything that new work in this queue would follow.
  std::vector<std::shared_ptr<Work>> predecessors(const Queue& queue) const;

  // Whether it has finished, after the progress that a query may bring.
  bool poll(const std::shared_ptr<Work>& work);
  void finish(const std::vector<std::shared_ptr<Work>>& works);
  void finish(const Context& context);

  // Runs `function` on a thread of the driver's, which may not call CUDA, and then `done` with the lock held.
  void run_on_host(std::function<void()> function, std::function<void()> done = {});

 private:
  bool advance(const std::shared_ptr<Work>& target);
  bool step(const std::shared_ptr<Work>& work);
  void start(const std::shared_ptr<Work>& work);
  void retire(Work& work);
  void wait_for_progress();
  void finish_overdue_work();

  std::vector<std::shared_ptr<Queue>> busy_;
  std::condition_variable host_function_returned_;
  uint64_t retry_ns_ = 0;  // when the work that advance() stopped at may go on
  bool has_thread_ = false;
};

// CLOCK_REALTIME, which is CUPTI's.
uint64_t now_ns();

}  // namespace cutap::simulator
