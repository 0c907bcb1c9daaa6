#include <unistd.h>

#include <cstdint>
#include <thread>
#include <utility>

#include "cli/commands.h"
#include "cli/environment.h"
#include "cli/screen.h"
#include "cli/selection.h"
#include "cli/terminal.h"
#include "exporters/report/live_view.h"
#include "record/clock.h"

namespace cutap::cli {

int top_command(const TopOptions& options) {
  using Clock = std::chrono::steady_clock;
  const auto interval =
      std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(options.interval_seconds));
  const std::string folder = record_folder();
  require_usable_folder(folder);

  report::LiveView view;
  Clock::time_point updated;
  const auto update = [&] {
    const int64_t now = record::now_ns();
    const Clock::time_point before = std::exchange(updated, Clock::now());
    view.update(
        exporters::read_folder(folder, record::Depth::tables,
                               [now](const record::Process& one) { return exporters::is_recent(one, now); }),
        std::chrono::duration<double>(updated - before).count(), now);
  };
  update();

  if (options.once || isatty(STDOUT_FILENO) == 0) {
    // A rate takes two looks.
    std::this_thread::sleep_until(updated + interval);
    update();
    report::Style style = style_for(STDOUT_FILENO);
    style.columns = terminal_size(STDOUT_FILENO).columns;
    for (const std::string& line : view.render(style, SIZE_MAX, "")) print(line + "\n");
    return 0;
  }

  Screen screen;
  for (;;) {
    screen.draw(view.render(style_for(STDOUT_FILENO), terminal_size(STDOUT_FILENO).rows, "q quits"));
    const Screen::Wake wake = screen.wait_until(updated + interval);
    if (wake == Screen::Wake::quit) return 0;
    if (wake == Screen::Wake::time_is_up) update();
  }
}

}  // namespace cutap::cli
