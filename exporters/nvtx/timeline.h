// Shows what the agent sees to an NVTX tool, such as Nsight Systems, in a domain named "cutap".
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "exporters/nvtx/name_cache.h"
#include "record/recorder.h"
#include "record/schema/copies.h"

struct nvtxDomainRegistration_st;

namespace cutap::nvtx {

enum class Category : uint32_t { capture = 1, instantiate, replay, copy, tap, skip, failure };

// Ranges come from the caller, since a tool takes their times as they happen. Marks and counters come from
// the record's events. Every `name` must live, unchanged, as long as the process.
class Timeline final : public record::EventListener {
 public:
  // Whether the environment names a tool. Without one, make no Timeline.
  static bool has_tool();

  explicit Timeline(const record::Recorder& recorder) : recorder_(recorder) {}
  // Loads the tool, so hold no lock. It must have returned before any other call.
  void open();

  // A range that nests on the calling thread.
  void push(Category category, const char* name);
  void pop();
  // A range that may overlap others, and end on another thread.
  uint64_t start(Category category, const char* name);
  void end(uint64_t range);

  void on_event(const record::Event& event) override;
  // Publishes the means of the copies since the last call. One thread at a time.
  void sample_copies();

 private:
  static constexpr size_t kDirections = static_cast<size_t>(CopyDirection::p2p) + 1;

  struct Copies {
    std::atomic<uint64_t> count = 0, bytes = 0, duration_ns = 0;
    uint64_t bandwidth_counter = 0, duration_counter = 0;
    bool registered = false, was_busy = false;
  };

  auto attributes(Category category, const char* name);
  void mark(Category category, const char* name, uint64_t amount);
  uint64_t register_counter(const char* name, const char* unit);

  const record::Recorder& recorder_;
  nvtxDomainRegistration_st* domain_ = nullptr;
  NameCache<4096> strings_;
  NameCache<16> counters_;
  std::array<std::array<Copies, kDirections>, 2> copies_;  // The application's, and our own.
};

}  // namespace cutap::nvtx
