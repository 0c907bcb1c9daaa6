#include "cli/companion.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <exception>
#include <string>

#include "cli/terminal.h"

namespace cutap::cli {

void Companion::Link::ready() const { send(socket_, "!", 1, MSG_NOSIGNAL); }

bool Companion::Link::pause(std::chrono::milliseconds time) const {
  pollfd parent{.fd = socket_, .events = POLLIN, .revents = 0};
  return poll(&parent, 1, static_cast<int>(time.count())) <= 0;
}

Companion::Companion(const std::function<void(const Link&)>& work) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0 || (pid_ = fork()) < 0) {
    say(std::string("cannot start the process that serves metrics and writes traces: ") +
        std::strerror(errno));
    return;
  }
  if (pid_ == 0) {
    close(ends[0]);
    try {
      work(Link(ends[1]));
    } catch (const std::exception& error) {
      say(error.what());
    }
    _exit(0);
  }
  close(ends[1]);
  socket_ = ends[0];
  char ready = 0;
  recv(socket_, &ready, 1, 0);
}

void Companion::finish() {
  if (socket_ < 0) return;
  close(socket_);
  socket_ = -1;
  waitpid(pid_, nullptr, 0);
}

}  // namespace cutap::cli
