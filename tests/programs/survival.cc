// Links: cutap_record
// What programs do that an agent could turn into a crash or a hang.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <thread>

#include "record/folder.h"
#include "record/snapshot.h"
#include "tests/programs/support/program.h"

namespace {

using cutap::record::Snapshot;

// Kernels, replays and copies, as long as `go_on` says so and the driver accepts them.
template <class GoOn>
void keep_busy(CUcontext context, GoOn&& go_on) {
  CHECK(cuCtxSetCurrent(context));
  CUstream stream = program::make_stream();
  CUgraphExec graph = program::instantiate(program::capture(
      stream, [&] { CHECK(program::noop(stream)); }, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  CUfunction kernel = program::kernel("test_noop");
  const CUdeviceptr device = program::device_memory(256);
  const char host[256] = {};
  while (go_on() && cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr) == CUDA_SUCCESS &&
         cuGraphLaunch(graph, stream) == CUDA_SUCCESS &&
         cuMemcpyHtoDAsync(device, host, sizeof host, stream) == CUDA_SUCCESS &&
         cuStreamSynchronize(stream) == CUDA_SUCCESS) {
  }
}

int exit_status(pid_t child) {
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

}  // namespace

SCENARIO(launch) {
  program::use_device();
  CUstream stream = program::make_stream();
  for (int i = 0; i < 5; ++i) CHECK(program::noop(stream));
  CHECK(cuStreamSynchronize(stream));
  program::count("eager", 5);
}

// Launches five kernels for each line on stdin, and answers each.
SCENARIO(launch_on_request) {
  for (char line[16]; std::fgets(line, sizeof line, stdin) != nullptr;) {
    scenario_launch();
    std::puts("done");
    std::fflush(stdout);
  }
}

// The child outlives its parent, until stdin closes.
SCENARIO(leave_a_child_behind) {
  scenario_launch();
  if (fork() != 0) return;
  for (char byte = 0; read(STDIN_FILENO, &byte, 1) > 0;) {
  }
  _exit(0);
}

SCENARIO(fork_and_exec_from_busy_threads) {
  CUcontext context = program::use_device();
  std::vector<std::thread> threads;
  for (int i = 0; i < 3; ++i) {
    threads.emplace_back([context] {
      int forks = 0;
      keep_busy(context, [&] {
        const pid_t child = fork();
        if (child == 0) {
          if (forks % 2 == 0) execl("/bin/true", "true", nullptr);
          _exit(0);
        }
        REQUIRE(exit_status(child) == 0);
        if (++forks <= program::integer_argument(0, 20)) program::count("replays");
        return forks <= program::integer_argument(0, 20);
      });
    });
  }
  for (std::thread& thread : threads) thread.join();
}

// CUDA is unusable in such a child, but it may try, and it runs the exit handlers that it inherited.
SCENARIO(child_calls_cuda_and_exits) {
  scenario_launch();
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    cuInit(0);
    cuEventQuery(nullptr);
    std::exit(7);
  }
  REQUIRE(exit_status(child) == 7);
  scenario_launch();
}

// In waves wider than the record's rows for threads.
SCENARIO(threads_come_and_go) {
  CUcontext context = program::use_device();
  CUstream stream = program::make_stream();
  constexpr int kWave = 150;
  for (int64_t made = 0; made < program::integer_argument(0, 3000); made += kWave) {
    std::atomic<int> launched = 0;
    std::vector<std::thread> threads;
    for (int i = 0; i < kWave; ++i) {
      threads.emplace_back([&] {
        CHECK(cuCtxSetCurrent(context));
        CHECK(program::noop(stream));
        if (++launched == kWave) launched.notify_all();
        for (int seen = launched; seen < kWave; seen = launched) launched.wait(seen);
        CHECK(program::noop(stream));
      });
    }
    for (std::thread& thread : threads) thread.join();
    CHECK(cuStreamSynchronize(stream));
    program::count("eager", int64_t{2} * kWave);
  }
}

SCENARIO(exit_while_others_launch) {
  CUcontext context = program::use_device();
  static std::atomic<int> rounds[3];
  for (auto& done : rounds)
    std::thread([context, &done] { keep_busy(context, [&] { return ++done > 0; }); }).detach();
  for (auto& done : rounds) {
    while (done < 20) std::this_thread::yield();
  }
  std::exit(7);
}

// Kills children at seeded moments, from before their record exists to the middle of their launches.
SCENARIO(kill_at_random) {
  auto* finished = static_cast<std::atomic<uint64_t>*>(
      mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  std::mt19937 random(program::integer_argument(1, 1));
  for (int64_t round = 0; round < program::integer_argument(0, 1000); ++round) {
    finished[0] = finished[1] = 0;
    const pid_t child = fork();
    if (child == 0) {
      CHECK(cuInit(0));
      auto* kernel = reinterpret_cast<CUfunction>(finished);
      CUgraph graph = nullptr;
      CHECK(cuGraphCreate(&graph, 0));
      CUgraphExec exec = program::instantiate(graph);
      for (;; ++finished[1]) {
        CHECK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr));
        ++finished[0];
        CHECK(cuGraphLaunch(exec, nullptr));
      }
    }
    while (round % 4 != 0 && finished[0] == 0) usleep(100);
    usleep(random() % 1500);
    kill(child, SIGKILL);
    REQUIRE(exit_status(child) == 128 + SIGKILL);

    const auto paths = cutap::record::list_records(std::getenv("CUTAP_DIR"));
    REQUIRE(paths.size() == 1 || (paths.empty() && finished[0] == 0));
    for (const std::string& path : paths) {
      const Snapshot snapshot = Snapshot::read(path);
      REQUIRE(!snapshot.process().alive && !snapshot.process().shut_down);
      const double counted[] = {snapshot.total("cutap_kernel_launches_total", {{"mode", "eager"}}),
                                snapshot.total("cutap_graph_launches_total")};
      for (int i = 0; i < 2; ++i) REQUIRE(counted[i] >= finished[i] && counted[i] <= finished[i] + 1);
      unlink(path.c_str());
    }
    for (const auto& draft :
         cutap::record::list_records(std::getenv("CUTAP_DIR"), cutap::record::kDraftSuffix)) {
      unlink(draft.c_str());
    }
    program::count(finished[0] > 0 ? "killed_while_launching" : "killed_while_starting");
  }
}
