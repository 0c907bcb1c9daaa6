// What all of cutap's C++ API shares.
#pragma once

#include <cutap/core.h>

#include <stdexcept>

namespace cutap {

class Error : public std::runtime_error {
 public:
  Error(cutap_status status, const char* cause) : std::runtime_error(cause), status_(status) {}
  cutap_status status() const noexcept { return status_; }

 private:
  cutap_status status_;
};

inline void check(cutap_status status) {
  if (status != CUTAP_OK) throw Error(status, cutap_last_error());
}

}  // namespace cutap
