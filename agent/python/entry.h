#pragma once

namespace cutap::agent {

// A multiprocessing worker leaves by _exit, so only Python code can shut the agent down there. This has that
// code loaded soon, in a Python that uses multiprocessing but not PyTorch. Any thread of any program may call
// it.
void follow_python_workers() noexcept;

}  // namespace cutap::agent
