// What a program cannot be made to show on demand: races, full tables and random orders.
#include <gmock/gmock.h>

#include <map>
#include <random>

#include "collectors/graphs/block_list.h"
#include "collectors/graphs/captures.h"
#include "collectors/graphs/graph_table.h"
#include "collectors/launches/kernel_table.h"
#include "record/snapshot.h"

namespace cutap {
namespace {

using record::Snapshot;
using testing::ElementsAre;
using testing::IsEmpty;

const void* handle(uint64_t number) { return reinterpret_cast<const void*>(0x1000 + number * 64); }

class CapturesTest : public testing::Test {
 protected:
  static constexpr StreamKey kStream = 0x100;

  CapturesTest() { captures.on_begin(kStream, record::CaptureMode::global, {1, "main"}, nullptr, 0); }

  void refuse(const char* call, CUresult error, uint32_t tid, std::optional<StreamKey> stream = {}) {
    captures.on_refused({{.call = call, .error = error, .thread = {tid, "thread"}}, stream});
  }

  std::vector<std::string> blamed() const {
    std::vector<std::string> calls;
    for (const auto& row : Snapshot::parse(recorder.bytes()).rows<record::OffenceRow>()) {
      if (row.count > 0 && row.effect == row.kBrokeCapture) calls.push_back(record::text_of(row.call));
    }
    return calls;
  }

  double counted(std::initializer_list<Snapshot::LabelPair> labels = {}) const {
    return Snapshot::parse(recorder.bytes()).total("cutap_graph_capture_failures_total", labels);
  }

  record::Recorder recorder;
  Captures captures{recorder};
};

TEST_F(CapturesTest, ACulpritThatReportsAfterTheCaptureEndedIsStillBlamed) {
  refuse("cuLaunchKernel", CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, 1, kStream);
  captures.on_end(kStream, false, 1);
  refuse("cuEventQuery", CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 2);
  captures.settle(true);

  EXPECT_THAT(blamed(), ElementsAre("cuEventQuery"));
  EXPECT_EQ(counted(), 1);
  EXPECT_EQ(counted({{"call", "cuEventQuery"}}), 1);
}

TEST_F(CapturesTest, CleaningUpAfterABrokenCaptureIsNotItsCause) {
  refuse("cuLaunchKernel", CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, 1, kStream);
  refuse("cuMemFree", CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 1);
  captures.settle(true);

  EXPECT_EQ(counted(), 1);
  EXPECT_EQ(counted({{"call", "unknown"}}), 1);
}

TEST_F(CapturesTest, ACaptureThatEndsWellHasNoCulprit) {
  refuse("cuEventQuery", CUDA_ERROR_CAPTURED_EVENT, 2);
  captures.on_end(kStream, true, 1);

  EXPECT_THAT(blamed(), IsEmpty());
}

TEST_F(CapturesTest, ARefusalThatLeavesTheCaptureAliveIsWorkLeftOut) {
  captures.on_refused({{.call = "cuMemcpyBatchAsync",
                        .error = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                        .stream = kStream,
                        .thread = {1, "main"}},
                       kStream,
                       /*stream_still_active=*/true});
  captures.on_end(kStream, true, 1);

  EXPECT_EQ(counted(), 0);
  EXPECT_EQ(Snapshot::parse(recorder.bytes()).total("cutap_graph_uncaptured_work_total"), 1);
}

TEST(ForkOrder, AForkMayJoinThroughAnother) {
  ForkOrder order(1);
  const auto wait = [&](StreamKey waiter, StreamKey on) {
    order.on_event_recorded(handle(0), on);
    order.on_event_awaited(handle(0), waiter);
  };
  wait(2, 1);
  wait(3, 2);
  order.on_work(3);
  wait(2, 3);
  EXPECT_THAT(order.unjoined(), ElementsAre(3));
  wait(1, 2);
  EXPECT_THAT(order.unjoined(), IsEmpty());
  order.on_work(2);
  EXPECT_THAT(order.unjoined(), ElementsAre(2));
}

TEST(GraphTable, NewGraphsTakeTheOldestDestroyedRowsAndLiveOnesStay) {
  record::Recorder recorder;
  WarmUp warm_up(1);
  const auto table = std::make_unique<GraphTable>(recorder, warm_up);
  constexpr uint32_t kRows = record::GraphRow::kTable.capacity;
  for (uint32_t i = 0; i < 3 * kRows; ++i) {
    table->on_instantiated({handle(i), nullptr, {}, record::NodeCounts{}});
    if (i != 0) table->on_exec_destroyed(handle(i), 1);
  }

  const Snapshot snapshot = Snapshot::parse(recorder.bytes());
  const auto rows = snapshot.rows<record::GraphRow>();
  ASSERT_EQ(rows.size(), kRows);
  EXPECT_EQ(rows[0].id, 1);
  EXPECT_TRUE(std::all_of(rows.begin() + 1, rows.end(), [&](const auto& row) { return row.id > 2 * kRows; }));
  EXPECT_THAT(snapshot.overflows(), IsEmpty());
}

TEST(GraphTable, EveryReplayIsCountedPastEveryLimit) {
  record::Recorder recorder;
  WarmUp warm_up(1);
  const auto table = std::make_unique<GraphTable>(recorder, warm_up);
  const record::ThreadWriter thread = recorder.join_thread();
  for (uint32_t i = 0; i < GraphTable::kMaxLive + 10; ++i) {
    table->on_instantiated({handle(i), nullptr, {}, record::NodeCounts{.kernels = 2}});
    table->on_replay(thread, handle(i), {}, 0);
  }

  const Snapshot snapshot = Snapshot::parse(recorder.bytes());
  EXPECT_EQ(snapshot.total("cutap_graph_launches_total"), GraphTable::kMaxLive + 10);
  EXPECT_EQ(snapshot.total("cutap_kernel_launches_total"), 2 * GraphTable::kMaxLive);
  EXPECT_EQ(snapshot.total("cutap_graph_uncounted_launches_total"), 10);
}

TEST(GraphTable, ALoneReplayIsOnTheTimelineAtOnceAndABurstAfterAFlush) {
  record::Recorder recorder;
  WarmUp warm_up(1);
  const auto table = std::make_unique<GraphTable>(recorder, warm_up);
  const record::ThreadWriter thread = recorder.join_thread();
  const auto events = [&] { return Snapshot::parse(recorder.bytes()).frequent_events(); };
  constexpr int64_t kStart = 1'000'000;
  table->on_replay(thread, handle(0), {kStart}, 0);
  EXPECT_EQ(events().size(), 1);

  for (int64_t i = 1; i < 100; ++i) table->on_replay(thread, handle(0), {kStart + i}, 0);
  table->flush_events();
  int64_t expected = kStart;
  for (const record::Event& event : events()) ASSERT_EQ(event.start_ns, expected++);
  EXPECT_EQ(expected, kStart + 100);
}

TEST(KernelTable, TheBusiestKernelsGetTheRowsHoweverLateTheyCome) {
  record::Recorder recorder;
  const auto table = std::make_unique<KernelTable>(recorder);
  const record::ThreadWriter thread = recorder.join_thread();
  const auto launch = [&](uint32_t number, int times) {
    const uint32_t kernel = table->add(handle(number), {"kernel " + std::to_string(number)}, false);
    for (int i = 0; i < times; ++i) table->on_launch(thread, table->lane(thread), kernel);
  };
  for (uint32_t number = 0; number < KernelTable::kMaxKernels + 30; ++number) launch(number, 1);
  launch(1500, 99);
  table->publish();

  std::map<std::string, uint64_t> listed;
  for (const auto& row : Snapshot::parse(recorder.bytes()).rows<record::KernelRow>()) {
    listed[record::text_of(row.name)] = row.launches;
  }
  EXPECT_EQ(listed["kernel 1500"], 100);
  EXPECT_EQ(listed["(other kernels)"], 30);
}

TEST(HandleMap, AgreesWithAnOrdinaryMap) {
  HandleMap<256> map;
  std::map<const void*, uint32_t> expected;
  std::mt19937 random(1);
  for (uint32_t step = 0; step < 20'000; ++step) {
    const void* key = handle(random() % 200);
    ASSERT_EQ(map.find(key), expected.contains(key) ? expected[key] : map.kAbsent);
    if (expected.erase(key) != 0) {
      map.erase(key);
    } else {
      ASSERT_TRUE(map.insert(key, expected[key] = step));
    }
  }
  EXPECT_EQ(map.find(nullptr), map.kAbsent);
}

TEST(BlockList, BlocksNeverOverlapAndMergeBackWithinTheirSegment) {
  constexpr uint64_t kSegment = 1 << 16;
  BlockList blocks;
  blocks.add_segment(kSegment, kSegment);
  blocks.add_segment(2 * kSegment, kSegment);
  std::map<uint64_t, uint64_t> ends;
  std::mt19937 random(1);
  for (int step = 0; step < 5000; ++step) {
    const uint64_t bytes = 1 + random() % 9000;
    if (const auto start = blocks.take(bytes)) {
      const auto next = ends.lower_bound(*start);
      ASSERT_TRUE(next == ends.end() || next->first >= *start + bytes);
      ASSERT_TRUE(next == ends.begin() || std::prev(next)->second <= *start);
      ends[*start] = *start + bytes;
    } else {
      const auto victim = std::next(ends.begin(), static_cast<long>(random() % ends.size()));
      ASSERT_TRUE(blocks.give_back(victim->first));
      ASSERT_FALSE(blocks.give_back(victim->first));
      ends.erase(victim);
    }
  }
  for (const auto& [start, end] : ends) blocks.give_back(start);
  EXPECT_FALSE(blocks.take(kSegment + 1));
  EXPECT_TRUE(blocks.take(kSegment) && blocks.take(kSegment));
}

}  // namespace
}  // namespace cutap
