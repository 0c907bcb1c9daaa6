// How the simulator's insides make the current call fail.
#pragma once

#include <cuda.h>

#include <string>

namespace cutap::simulator {

struct Refusal {
  CUresult result;
  std::string reason;  // goes to the driver's log
};

[[noreturn]] void refuse(CUresult result, const std::string& reason);

inline void require(bool holds, const char* otherwise, CUresult result = CUDA_ERROR_INVALID_VALUE) {
  if (!holds) refuse(result, otherwise);
}

// What a caller's pointer argument points to.
template <class T>
T& at(T* pointer) {
  require(pointer != nullptr, "a pointer argument is null");
  return *pointer;
}

template <class T, class Value>
void set_if_wanted(T* pointer, const Value& value) {
  if (pointer) *pointer = value;
}

}  // namespace cutap::simulator
