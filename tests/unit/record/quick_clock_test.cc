#include "record/quick_clock.h"

#include <gtest/gtest.h>

namespace cutap::record {
namespace {

struct ScriptedClocks {
  static int64_t ns() { return ++reads, time; }
  static uint64_t ticks() { return count; }

  static inline int64_t time = 0, reads = 0;
  static inline uint64_t count = 0;
};

class QuickClockTest : public testing::Test {
 protected:
  void SetUp() override { ScriptedClocks::time = 1'700'000'000'000'000'000; }

  // Reads it every microsecond, and gives the worst error.
  int64_t run(int microseconds, int ticks_each) {
    int64_t worst = 0;
    ScriptedClocks::reads = 0;
    for (int i = 0; i < microseconds; ++i) {
      ScriptedClocks::time += 1000;
      ScriptedClocks::count += ticks_each;
      worst = std::max(worst, std::abs(clock_.now_ns() - ScriptedClocks::time));
    }
    return worst;
  }

  QuickClock<ScriptedClocks> clock_;
};

TEST_F(QuickClockTest, SeldomReadsTheClockOnceTicksKeepStep) {
  EXPECT_LE(run(5000, 2700), 2);
  EXPECT_LE(run(5000, 2700), 2);
  EXPECT_LE(ScriptedClocks::reads, 51);
}

TEST_F(QuickClockTest, FollowsAClockThatIsSetBack) {
  run(5000, 2700);
  ScriptedClocks::time -= 3'000'000'000;
  run(101, 2700);

  EXPECT_LE(run(5000, 2700), 2);
}

TEST_F(QuickClockTest, IgnoresTicksThatJump) {
  run(5000, 2700);
  ScriptedClocks::count -= 1'000'000;

  EXPECT_LE(run(5000, 2700), 2);
}

TEST_F(QuickClockTest, IgnoresTicksOfChangingRate) {
  for (int rate = 1000; rate < 3000; rate += 100) EXPECT_EQ(run(1000, rate), 0);
}

}  // namespace
}  // namespace cutap::record
