#include "cli/program.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "cli/error.h"
#include "cli/terminal.h"

namespace cutap::cli {
namespace {

constexpr int kCannotExecute = 126;
constexpr int kCommandNotFound = 127;

bool stops_process(int signal) { return signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU; }

// Gives this process the signal's default effect, whatever our mask is.
void suffer(int signal) {
  std::signal(signal, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  raise(signal);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  sigprocmask(SIG_BLOCK, &only, nullptr);
}

[[noreturn]] void become(const std::vector<std::string>& command, int failure_pipe) {
  std::vector<char*> arguments;
  for (const std::string& argument : command) arguments.push_back(const_cast<char*>(argument.c_str()));
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  const int error = errno;
  say("cannot run " + command[0] + ": " + std::strerror(error));
  [[maybe_unused]] const ssize_t written = write(failure_pipe, "!", 1);
  _exit(error == ENOENT ? kCommandNotFound : kCannotExecute);
}

}  // namespace

HeldSignals::HeldSignals() {
  sigfillset(&held_);
  sigprocmask(SIG_BLOCK, &held_, &original_mask_);
  // With SIGCHLD ignored, the kernel would discard the program's exit status.
  struct sigaction reported {};
  reported.sa_handler = SIG_DFL;
  sigaction(SIGCHLD, &reported, &original_child_action_);
}

void HeldSignals::restore() const {
  sigaction(SIGCHLD, &original_child_action_, nullptr);
  sigprocmask(SIG_SETMASK, &original_mask_, nullptr);
}

void HeldSignals::release() const {
  const timespec no_wait{};
  while (sigtimedwait(&held_, nullptr, &no_wait) > 0) {
  }
  // A closed standard error must not replace the program's exit status with SIGPIPE.
  std::signal(SIGPIPE, SIG_IGN);
  sigprocmask(SIG_SETMASK, &original_mask_, nullptr);
}

Program::Program(const std::vector<std::string>& command, const HeldSignals& signals) : signals_(signals) {
  int failure[2];
  const pid_t parent = getpid();
  if (pipe2(failure, O_CLOEXEC) != 0 || (pid_ = fork()) < 0) {
    throw Error("cannot start " + command[0] + ": " + std::strerror(errno));
  }
  if (pid_ == 0) {
    // SIGKILL is the one way to end us that we cannot pass on ourselves.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) raise(SIGKILL);
    signals.restore();
    become(command, failure[1]);
  }
  close(failure[1]);
  char failed = 0;
  started_ = read(failure[0], &failed, 1) == 0;
  close(failure[0]);
}

void Program::pass_on(const siginfo_t& signal) const {
  // A terminal signals the whole foreground group, so the program has its own Ctrl-C already, and a second
  // one would cut its clean-up short. A hang-up is the exception: only the session's leader gets it.
  const bool from_terminal = signal.si_code == SI_KERNEL && signal.si_signo != SIGALRM;
  const bool hang_up = (signal.si_signo == SIGHUP || signal.si_signo == SIGCONT) && getsid(0) == getpid();
  if (from_terminal && !hang_up) return;
  // Nor does the program get back what it sent to its own group.
  if (signal.si_code == SI_USER && (signal.si_pid == pid_ || signal.si_pid == getpid())) return;
  kill(pid_, signal.si_signo);
}

int Program::wait() {
  for (;;) {
    siginfo_t signal{};
    if (sigwaitinfo(&signals_.set(), &signal) < 0) continue;
    if (signal.si_signo != SIGCHLD) {
      pass_on(signal);
      continue;
    }
    // Any child, since as a container's first process we inherit orphans.
    int status = 0;
    for (pid_t child = 0; (child = waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0;) {
      if (child != pid_) continue;
      if (!WIFSTOPPED(status)) return status;
      // The shell shows its prompt again only when we stop too.
      if (stops_process(WSTOPSIG(status))) suffer(WSTOPSIG(status));
    }
  }
}

void exit_as(int wait_status) {
  std::fflush(nullptr);
  if (!WIFSIGNALED(wait_status)) _exit(WEXITSTATUS(wait_status));
  prctl(PR_SET_DUMPABLE, 0);  // Our core dump would overwrite the program's.
  suffer(WTERMSIG(wait_status));
  _exit(128 + WTERMSIG(wait_status));  // A container's first process survives its own signals.
}

}  // namespace cutap::cli
