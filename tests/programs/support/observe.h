// For programs that report what the driver did instead of asserting it, so that one run shows every
// difference. Each observation is a line "NAME = VALUE" on stdout, written at once in case the program then
// crashes.
#pragma once

#include <atomic>
#include <cstdio>
#include <string>

#include "tests/programs/support/program.h"

// Reports the call's result as "FUNCTION: situation".
#define OBSERVE(situation, call) \
  ::program::observe(::program::called_function(#call) + ": " + (situation), (call))

namespace program {

inline std::string called_function(const std::string& call) { return call.substr(0, call.find('(')); }

inline void observe_text(const std::string& name, const std::string& text) {
  std::printf("%s = %s\n", name.c_str(), text.c_str());
  std::fflush(stdout);
}

// Integers, separated by spaces.
template <class... Values>
std::string numbers(Values... values) {
  std::string text;
  ((text += (text.empty() ? "" : " ") + std::to_string(static_cast<long long>(values))), ...);
  return text;
}

template <class... Values>
void observe(const std::string& name, Values... values) {
  observe_text(name, numbers(values...));
}

// What is worth reading in a GPU's log, but may change from run to run or from driver to driver.
inline void remark(const std::string& name, const std::string& text) {
  std::fprintf(stderr, "%s: %s\n", name.c_str(), text.c_str());
}

inline float first_value(CUdeviceptr values) { return read_device<float>(values, 1)[0]; }

// Holds a stream's later work back until it is opened, so that "not finished yet" is certain on a GPU too. A
// kernel's first launch may wait for the whole device, so none may come behind a gate.
class Gate {
 public:
  explicit Gate(CUstream stream) {
    flag_->store(0);
    CHECK(cuStreamWaitValue32(stream, reinterpret_cast<CUdeviceptr>(flag_), 1, CU_STREAM_WAIT_VALUE_EQ));
  }
  void open() { flag_->store(1); }

 private:
  std::atomic<uint32_t>* flag_ = static_cast<std::atomic<uint32_t>*>(pinned_memory(4));
};

}  // namespace program
