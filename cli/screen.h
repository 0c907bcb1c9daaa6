#pragma once

#include <termios.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace cutap::cli {

// The terminal's alternate screen, with keys read at once and not echoed. Puts everything back when it is
// destroyed, and for as long as the process is suspended.
class Screen {
 public:
  enum class Wake { time_is_up, redraw, quit };

  Screen();
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;
  ~Screen();

  // The lines must fit the terminal.
  void draw(const std::vector<std::string>& lines) const;
  Wake wait_until(std::chrono::steady_clock::time_point deadline);

 private:
  void enter();
  void leave();
  Wake on_signal();

  int signals_ = -1;
  std::optional<termios> keyboard_;  // Its mode before we came, if standard input is a terminal.
};

}  // namespace cutap::cli
