#pragma once

#include <stdexcept>

namespace cutap::cli {

// Ends the command: main() prints "cutap: " and the message, and exits 2. The message gives the cause and,
// where there is one, the remedy. It may hold users' text as it came.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace cutap::cli
