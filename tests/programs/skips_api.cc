// Links: cutap_agent
#include <cutap/skips.h>

#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

namespace {

void report_or_exit(const cutap_skip& skip) {
  if (cutap_report_skip(&skip) == CUTAP_OK) return;
  std::fprintf(stderr, "%s\n", cutap_last_error());
  std::exit(1);
}

void report_skips() {
  for (int step = 0; step < 3; ++step) {
    report_or_exit(
        {sizeof(cutap_skip), "skip", "mutated_inputs", "input 2 is \"written\"", "engine.cc", 41, "decode"});
  }
  report_or_exit(
      {sizeof(cutap_skip), nullptr, nullptr,
       "cudagraph partition due to DeviceCopy ops. Found from : \n   File \"/app/net.py\", line 7, in f\n",
       "caller.py", 1});
  report_or_exit({sizeof(cutap_skip), nullptr, nullptr, "Running warmup of function 0"});
  // A caller whose struct ended sooner.
  report_or_exit({offsetof(cutap_skip, message), "warning", "too_many_shapes", "beyond its size"});
}

void make_mistakes() {
  const cutap_skip mistakes[] = {{0, "skip", "cpu_op"},
                                 {sizeof(cutap_skip)},
                                 {sizeof(cutap_skip), "skipped", "cpu_op"},
                                 {sizeof(cutap_skip), "warning", "cpu_op"}};
  for (const cutap_skip& mistake : mistakes) {
    const cutap_status status = cutap_report_skip(&mistake);
    std::printf("%d %s\n", status, cutap_last_error());
  }
}

void flood() {
  std::vector<std::thread> threads;
  for (unsigned thread = 0; thread < 4; ++thread) {
    threads.emplace_back([thread] {
      for (unsigned line = 1; line <= 1000; ++line) {
        const std::string message = std::to_string(thread * 1000 + line) + std::string(2000, '\xff');
        report_or_exit({sizeof(cutap_skip), "skip", "other", message.c_str(), "flood.cc", line});
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  report_or_exit({sizeof(cutap_skip), "skip", "sparse", "", "late.cc", 9});
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view scenario = argc == 2 ? argv[1] : "";
  if (scenario == "report") {
    report_skips();
  } else if (scenario == "mistakes") {
    make_mistakes();
  } else if (scenario == "flood") {
    flood();
  } else {
    std::fputs("usage: skips_api report|mistakes|flood\n", stderr);
    return 2;
  }
}
