#include "cli/screen.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "cli/terminal.h"

namespace cutap::cli {

Screen::Screen() {
  sigset_t handled;
  sigemptyset(&handled);
  for (const int signal : {SIGWINCH, SIGTSTP, SIGINT, SIGQUIT, SIGTERM, SIGHUP}) sigaddset(&handled, signal);
  sigprocmask(SIG_BLOCK, &handled, nullptr);
  signals_ = signalfd(-1, &handled, SFD_CLOEXEC);
  enter();
}

Screen::~Screen() {
  leave();
  close(signals_);
}

void Screen::enter() {
  if (termios mode{}; tcgetattr(STDIN_FILENO, &mode) == 0) {
    keyboard_ = mode;
    mode.c_lflag &= ~static_cast<tcflag_t>(ICANON | ECHO);
    mode.c_cc[VMIN] = 1;
    tcsetattr(STDIN_FILENO, TCSANOW, &mode);
  }
  // The alternate screen, no cursor, and no wrapping while a resize is on its way to us.
  std::fputs("\x1b[?1049h\x1b[?25l\x1b[?7l", stdout);
}

void Screen::leave() {
  std::fputs("\x1b[?7h\x1b[?25h\x1b[?1049l", stdout);
  std::fflush(stdout);
  if (keyboard_) tcsetattr(STDIN_FILENO, TCSAFLUSH, &*keyboard_);
}

void Screen::draw(const std::vector<std::string>& lines) const {
  // Each line is erased before it is written: erasing after a full line would take its last character.
  std::string out;
  const size_t rows = terminal_size(STDOUT_FILENO).rows;
  for (size_t row = 0; row < rows; ++row) {
    out += "\x1b[" + std::to_string(row + 1) + "H\x1b[K" + (row < lines.size() ? lines[row] : "");
  }
  print(out);
}

Screen::Wake Screen::on_signal() {
  signalfd_siginfo signal{};
  if (read(signals_, &signal, sizeof signal) != sizeof signal) return Wake::quit;
  if (signal.ssi_signo == SIGTSTP) {
    leave();
    raise(SIGSTOP);
    enter();
  }
  return signal.ssi_signo == SIGTSTP || signal.ssi_signo == SIGWINCH ? Wake::redraw : Wake::quit;
}

Screen::Wake Screen::wait_until(std::chrono::steady_clock::time_point deadline) {
  for (;;) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    pollfd sources[] = {{signals_, POLLIN, 0}, {keyboard_ ? STDIN_FILENO : -1, POLLIN, 0}};
    // Looks even when late, so that a slow update cannot make us deaf to Ctrl-C.
    if (poll(sources, 2, left.count() > 0 ? static_cast<int>(left.count()) : 0) == 0) return Wake::time_is_up;
    if (sources[0].revents != 0) return on_signal();
    char key = 0;
    if (sources[1].revents != 0 && (read(STDIN_FILENO, &key, 1) != 1 || key == 'q' || key == 'Q'))
      return Wake::quit;
  }
}

}  // namespace cutap::cli
