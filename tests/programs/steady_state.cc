// Counts what launches cost besides time, on the null driver: allocations, system calls and memory.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "tests/programs/support/program.h"

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
namespace {
thread_local int64_t allocations = 0;
}

extern "C" {
void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);
void* malloc(size_t size) { return ++allocations, __libc_malloc(size); }
void* calloc(size_t count, size_t size) { return ++allocations, __libc_calloc(count, size); }
void* realloc(void* block, size_t size) { return ++allocations, __libc_realloc(block, size); }
void* aligned_alloc(size_t alignment, size_t size) { return ++allocations, __libc_memalign(alignment, size); }
}

namespace {

std::atomic<int64_t> system_calls = 0;

// From here on, each of this thread's system calls is refused and counted. Reading the clock is one only on
// machines whose clock the kernel does not map, so it is let through.
void count_system_calls() {
  std::signal(SIGSYS, [](int) { ++system_calls; });
  sock_filter filter[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                          BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_sigreturn, 2, 0),
                          BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clock_gettime, 1, 0),
                          BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
                          BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const sock_fprog rules{std::size(filter), filter};
  REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
          prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &rules) == 0);
}

CUgraphExec make_graph() {
  CUgraph graph = nullptr;
  CHECK(cuGraphCreate(&graph, 0));
  CUgraphExec exec = program::instantiate(graph);
  CHECK(cuGraphDestroy(graph));
  return exec;
}

void launch_rounds(CUgraphExec graph, int64_t rounds) {
  for (int64_t i = 0; i < rounds; ++i) {
    auto* kernel = reinterpret_cast<CUfunction>(0x1000 + i % 50 * 0x140);
    cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr);
    if (i % 10 != 0) continue;
    cuGraphLaunch(graph, nullptr);
    cuEventQuery(nullptr);
  }
}

double resident_bytes() {
  char line[128] = {};
  FILE* file = std::fopen("/proc/self/statm", "r");
  REQUIRE(std::fgets(line, sizeof line, file) != nullptr);
  std::fclose(file);
  char* second = nullptr;
  std::strtol(line, &second, 10);
  return std::strtod(second, nullptr) * getpagesize();
}

}  // namespace

SCENARIO(allocations_and_system_calls) {
  CHECK(cuInit(0));
  static std::atomic<int64_t> results[4] = {-1, -1, -1, -1};
  std::thread([] {
    CUgraphExec graph = make_graph();
    launch_rounds(graph, 1000);
    count_system_calls();
    const int64_t before = allocations;
    launch_rounds(graph, 100'000);
    results[0] = allocations - before;
    results[1] = system_calls.load();
    // Both counters must be able to count.
    void* volatile block = std::malloc(8);
    std::free(block);
    syscall(SYS_getppid);
    results[2] = allocations - before;
    results[3] = system_calls.load();
    while (results[3] >= 0) {
    }
  }).detach();
  while (results[3] < 0) usleep(1000);
  const char* names[] = {"allocations", "system_calls", "planted_allocations", "planted_system_calls"};
  for (int i = 0; i < 4; ++i) program::count(names[i], results[i]);
}

// Arguments: launches, and graphs made and destroyed. A tenth of each comes first, as warm-up.
SCENARIO(memory) {
  CHECK(cuInit(0));
  CUgraphExec kept = make_graph();
  for (const int64_t tenths : {1, 9}) {
    launch_rounds(kept, program::integer_argument(0, 0) / 10 * tenths);
    for (int64_t i = 0; i < program::integer_argument(1, 0) / 10 * tenths; ++i) {
      CUgraphExec graph = make_graph();
      CHECK(cuGraphLaunch(graph, nullptr));
      CHECK(cuGraphExecDestroy(graph));
    }
    program::note_number(tenths == 1 ? "resident_warm" : "resident_end", resident_bytes());
  }
}
#endif
