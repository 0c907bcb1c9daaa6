// What the programs that test buffers and taps share. Each checks its own packets, and says what it saw.
#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cutap/activations.hpp>
#include <string>

#include "simulator/control.h"
#include "tests/programs/support/program.h"

#define REQUIRE_EQ(seen, expected) ::program::require_equal((seen), (expected), #seen, __FILE__, __LINE__)
// cutap_last_error() holds this text.
#define REQUIRE_ERROR(text) ::program::require_error((text), __FILE__, __LINE__)
#define REQUIRE_DROP(captured, reason) \
  (REQUIRE_EQ(captured, ::cutap::Captured::dropped), REQUIRE_ERROR(reason ": "))
// The next packet of a buffer, every float of which is `value`.
#define NEXT_PACKET(buffer, value) ::program::next_packet((buffer), (value), __FILE__, __LINE__)
// A function of the simulator or of cutap, or null where that is not loaded.
#define EXPORTED(name) reinterpret_cast<decltype(&(name))>(dlsym(RTLD_DEFAULT, #name))

namespace program {

inline constexpr std::chrono::seconds patience(20);

// Small budgets, since pinning the default pool takes a GPU a while.
inline constexpr cutap_buffer_options roomy = {
    .pool_bytes = 8 << 20, .arena_bytes = 8 << 20, .staging_bytes = 4 << 20};

template <class Seen, class Expected>
void require_equal(Seen seen, Expected expected, const char* what, const char* file, int line) {
  if (static_cast<long double>(seen) == static_cast<long double>(expected)) return;
  const auto last_error = EXPORTED(cutap_last_error);
  std::fprintf(stderr, "%s is %Lg, not %Lg; cutap's last error is \"%s\"\n", what,
               static_cast<long double>(seen), static_cast<long double>(expected),
               last_error ? last_error() : "");
  require(false, what, file, line);
}

inline void require_error(const std::string& text, const char* file, int line) {
  const std::string error = cutap_last_error();
  require(error.find(text) != std::string::npos, ("\"" + text + "\" in \"" + error + "\"").c_str(), file,
          line);
}

inline void require_filled(const cutap::Packet& packet, float value, const char* file, int line) {
  const auto* values = packet.data<float>();
  for (size_t i = 0; i < packet->bytes / sizeof(float); ++i) {
    if (values[i] == value) continue;
    const std::string what = "element " + std::to_string(i) + " of step " + std::to_string(packet->step);
    require_equal(values[i], value, what.c_str(), file, line);
  }
}

inline cutap::Packet next_packet(const cutap::ActivationBuffer& buffer, float value, const char* file,
                                 int line) {
  std::optional<cutap::Packet> packet = buffer.drain(patience);
  if (!packet) {
    const cutap_buffer_counts counts = buffer.counts();
    std::fprintf(stderr, "queued %zu, arrived %zu, dropped %zu\n", counts.queued, counts.arrived,
                 counts.dropped);
  }
  require(packet.has_value(), "a packet arrives", file, line);
  require((*packet)->bytes != 0, "the packet has bytes", file, line);
  require_filled(*packet, value, file, line);
  return std::move(*packet);
}

// Floats on CUDA device 0, which start as zeros.
class Floats {
 public:
  explicit Floats(int64_t count) : count_(count), data_(device_memory(count * sizeof(float))) {
    CHECK(cuMemsetD32(data_, 0, count));
    CHECK(cuStreamSynchronize(nullptr));
  }

  void fill(CUstream stream, float value) const { CHECK(program::fill(stream, data_, count_, value)); }
  void add(CUstream stream, float amount) const { CHECK(program::add(stream, data_, count_, amount)); }
  CUdeviceptr data() const { return data_; }
  cutap::Tensor tensor() const {
    return cutap::Tensor(reinterpret_cast<void*>(data_), cutap::float32, {count_}).on(CUTAP_CUDA);
  }

 private:
  int64_t count_;
  CUdeviceptr data_;
};

// Keeps a stream busy: on a GPU for a second, and on the simulator while this lives, unless someone waits.
class Stall {
 public:
  explicit Stall(CUstream stream) : end_(make_event()) {
    hold("0");
    CHECK(spin(stream, 1'000'000));
    CHECK(cuEventRecord(end_, stream));
  }
  ~Stall() { hold(nullptr); }
  Stall(const Stall&) = delete;
  Stall& operator=(const Stall&) = delete;

  bool holds() const { return cuEventQuery(end_) == CUDA_ERROR_NOT_READY; }

 private:
  static void hold(const char* value) {
    if (const auto set = EXPORTED(cusim_set))
      REQUIRE(set("CUSIM_POLLS", value) && set("CUSIM_LAG_MS", value));
  }

  CUevent end_;
};

}  // namespace program
