// The line of Python behind a driver call, since all of PyTorch's copies have the same native stack.
#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <cstdint>
#include <optional>

#include "collectors/copies/call_sites.h"

namespace cutap::agent {

// A hook may not take the GIL, so this has Python call back once the current operation has returned. Python
// does that only on its main thread.
class PythonSites {
 public:
  explicit PythonSites(copies::CallSites& sites) : sites_(sites) {}

  // False unless the calling thread, `tid`, is Python's main one and is running Python code.
  bool take(pid_t tid, int64_t now_ns, const copies::CallSites::Sample& sample);

 private:
  struct Waiting {
    int64_t since_ns;
    copies::CallSites::Sample sum;
  };

  static int on_back_in_python(void* self) noexcept;

  copies::CallSites& sites_;
  const pid_t main_thread_ = getpid();
  std::optional<Waiting> waiting_;  // Only the main thread touches it.
};

}  // namespace cutap::agent
