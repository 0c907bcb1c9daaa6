// The workload of `cutap demo`. Usage: demo [SECONDS], where 0 means until SIGINT or SIGTERM.
#include <chrono>
#include <cinttypes>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <thread>

#include "examples/demo/decoder.h"
#include "examples/demo/model.h"

namespace {

constexpr uint32_t kTokensPerRequest = 25;
constexpr uint32_t kPaddedPosition = 20;
// Enough to commit every fault, however short the run.
constexpr uint32_t kFewestRequests = 3;
// The toy model is far faster than a real one, and would otherwise keep a core busy.
constexpr std::chrono::milliseconds kTimePerToken{10};

volatile std::sig_atomic_t interrupted = 0;

void serve_requests(std::chrono::duration<double> time) {
  demo::Decoder decoder;
  const auto start = std::chrono::steady_clock::now();
  const auto time_is_up = [&] {
    return time.count() > 0 && std::chrono::steady_clock::now() - start >= time;
  };
  uint32_t requests = 0;
  for (; interrupted == 0 && (requests < kFewestRequests || !time_is_up()); ++requests) {
    decoder.begin_request(4 + requests / 2 % 8);
    uint32_t token = 1 + requests % 100;
    for (uint32_t position = 0; position < kTokensPerRequest; ++position) {
      token = decoder.decode(position == kPaddedPosition ? demo::kPaddingToken : token);
      if (!time_is_up()) std::this_thread::sleep_for(kTimePerToken);
    }
  }
  std::printf("demo: served %" PRIu32 " requests with %" PRIu64 " graph replays and %" PRIu64
              " eager kernels\n",
              requests, decoder.replays(), decoder.eager_kernels());
}

}  // namespace

int main(int argc, char** argv) {
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { interrupted = 1; });
  try {
    serve_requests(std::chrono::duration<double>(argc > 1 ? std::strtod(argv[1], nullptr) : 0));
  } catch (const std::exception& error) {
    std::fprintf(stderr,
                 "demo: %s; `cutap doctor` checks this machine, and `cutap demo --simulate` needs no GPU\n",
                 error.what());
    return 1;
  }
  return 0;
}
