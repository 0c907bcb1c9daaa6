// Whether the kernel does what the agent relies on when a process forks. Sandboxes such as gVisor may not.
#pragma once

#include <string>

namespace cutap::cli {

bool kernel_wipes_on_fork();

struct RecordProbe {
  std::string problem;              // Why no record can be made, if none can.
  bool mapping_holds_lock = false;  // If not, live processes look dead.
  bool child_drops_lock = false;    // If not, a forked worker keeps its dead parent looking alive.
};

// Makes a real record in the folder, forks, and removes it.
RecordProbe probe_record(const std::string& folder);

}  // namespace cutap::cli
