#include <gmock/gmock.h>

#include <atomic>
#include <filesystem>
#include <thread>

#include "exporters/trace/follower.h"
#include "exporters/trace/ring_cursor.h"
#include "record/recorder.h"

namespace cutap::trace {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::IsEmpty;

class Cursor : public testing::Test {
 protected:
  // Event N lasts from 100 N to 100 N + 10. Returns the numbers of the new events.
  std::vector<uint64_t> look(std::initializer_list<uint64_t> sequences, bool last = false) {
    std::vector<record::Event> ring;
    for (const uint64_t sequence : sequences) {
      ring.push_back(
          {.sequence = sequence, .start_ns = static_cast<int64_t>(100 * sequence), .duration_ns = 10});
    }
    std::vector<record::Event> events;
    cursor.advance(ring, last, events, gaps);
    std::vector<uint64_t> taken;
    taken.reserve(events.size());
    for (const record::Event& event : events) taken.push_back(event.sequence);
    return taken;
  }

  RingCursor cursor{50};
  std::vector<Gap> gaps;
};

TEST_F(Cursor, MarksOverwrittenEventsFromTheEndOfTheLastOneSeen) {
  EXPECT_THAT(look({3, 4}), ElementsAre(3, 4));
  EXPECT_THAT(look({4, 5}), ElementsAre(5));
  EXPECT_THAT(look({9}), ElementsAre(9));
  EXPECT_THAT(gaps, ElementsAre(FieldsAre(2, 50, 300), FieldsAre(3, 510, 900)));
}

TEST_F(Cursor, WaitsForAnEventThatIsBeingWritten) {
  EXPECT_THAT(look({1, 3}), ElementsAre(1));
  EXPECT_THAT(look({1, 2, 3}), ElementsAre(2, 3));
  EXPECT_THAT(gaps, IsEmpty());
}

TEST_F(Cursor, WaitsForOneSnapshotOnlyAndNotForTheLast) {
  EXPECT_THAT(look({1, 3}), ElementsAre(1));
  EXPECT_THAT(look({1, 3}), ElementsAre(3));
  EXPECT_THAT(look({1, 3, 5}, true), ElementsAre(5));
  EXPECT_THAT(gaps, ElementsAre(FieldsAre(1, 110, 300), FieldsAre(1, 310, 500)));
}

TEST(Follower, WritesEachEventOnceOrCountsItAsLost) {
  constexpr uint64_t kEach = 100'000;
  const std::string folder = testing::TempDir() + "cutap-follow-" + std::to_string(getpid());
  record::Recorder recorder({.run = "ours"}, folder);
  uint64_t written = 0;
  ChromeTrace trace(
      [&](std::string_view text) {
        for (size_t at = 0; (at = text.find("cuGraphLaunch", at + 1)) != std::string_view::npos;) ++written;
      },
      0);
  Follower follower(trace, folder, "ours");
  std::atomic<int> writers = 2;
  const auto write = [&] {
    for (uint64_t i = 0; i < kEach; ++i) recorder.emit({.start_ns = record::now_ns()});
    --writers;
  };
  {
    const std::jthread first(write);
    const std::jthread second(write);
    while (writers != 0) follower.look(false);
  }
  // A writer that was overtaken may have left an old event in the newest slot.
  recorder.emit({.start_ns = record::now_ns()});
  follower.look(true);

  EXPECT_GT(written, record::kFrequentEvents.capacity / 2);
  EXPECT_EQ(written + trace.lost(), 2 * kEach + 1);
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace cutap::trace
