// Links: cutap_agent
// The bandwidth of sustained capture beside a plain pinned copy's, and what a small read-back waits
// meanwhile.
#include <atomic>
#include <thread>

#include "tests/programs/taps.h"

namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

double quantile(std::vector<double> values, double share) {
  std::sort(values.begin(), values.end());
  return values[static_cast<size_t>(share * static_cast<double>(values.size() - 1))];
}

// Reads four bytes back again and again while `bulk` runs, as a decode loop reads its token.
template <class Bulk>
void time_read_backs(const std::string& name, CUcontext context, Bulk bulk) {
  std::atomic<bool> done = false;
  std::vector<double> waits;
  std::thread reader([&, token = program::device_memory(4), host = program::pinned_memory(4)] {
    CHECK(cuCtxSetCurrent(context));
    CUstream stream = program::make_stream();
    do {
      const Clock::time_point start = Clock::now();
      CHECK(cuMemcpyDtoHAsync(host, token, 4, stream));
      CHECK(cuStreamSynchronize(stream));
      waits.push_back(seconds_since(start) * 1e6);
    } while (!done);
  });
  bulk();
  done = true;
  reader.join();
  program::note_number(name + "_read_back_us", quantile(waits, 0.5));
}

}  // namespace

// The arguments are a tensor's size and the total, in MiB.
SCENARIO(bandwidth) {
  CUcontext context = program::use_device();
  const int64_t bytes = program::integer_argument(0, 32) << 20;
  const int64_t tensors = (program::integer_argument(1, 2048) << 20) / bytes;
  CUstream stream = program::make_stream();
  const program::Floats source(bytes / 4);
  source.fill(stream, 1);
  void* pinned = program::pinned_memory(bytes);
  const cutap::ActivationBuffer buffer("cuda:0", {.flags = CUTAP_BUFFER_BLOCKING});

  const auto plain = [&] {
    for (int64_t i = 0; i < tensors; ++i) CHECK(cuMemcpyDtoHAsync(pinned, source.data(), bytes, stream));
    CHECK(cuStreamSynchronize(stream));
  };
  const auto captured = [&] {
    const std::jthread consumer([&] {
      for (int64_t i = 0; i < tensors; ++i) {
        REQUIRE(buffer.take(program::patience).value().data<float>()[bytes / 4 - 1] == 1);
      }
    });
    for (int64_t i = 0; i < tensors; ++i)
      REQUIRE_EQ(buffer.capture(source.tensor(), stream), cutap::Captured::queued);
  };
  const auto rate_of = [&](auto run) {
    const Clock::time_point start = Clock::now();
    run();
    return static_cast<double>(tensors * bytes) / seconds_since(start) / 1e9;
  };
  std::vector<double> plain_rates;
  std::vector<double> captured_rates;
  for (int round = 0; round < 5; ++round) {
    plain_rates.push_back(rate_of(plain));
    captured_rates.push_back(rate_of(captured));
  }
  program::note_number("plain_gb_s", quantile(plain_rates, 0.5));
  program::note_number("captured_gb_s", quantile(captured_rates, 0.5));
  time_read_backs("plain", context, plain);
  time_read_backs("captured", context, captured);

  // Pacing depends on how soon a sleeping thread wakes on this machine.
  std::vector<double> naps;
  for (int i = 0; i < 21; ++i) {
    const Clock::time_point start = Clock::now();
    std::this_thread::sleep_for(std::chrono::microseconds(40));
    naps.push_back(seconds_since(start) * 1e6);
  }
  program::note_number("sleep_of_40_us", quantile(naps, 0.5));
}
