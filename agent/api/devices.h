// What the C API's files for devices and activations share.
#pragma once

#include <cutap/device.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "device/device.h"

namespace cutap::agent {

// Fills as much of a caller's struct as its release has. Its size stays as it is.
template <class Struct>
void write_sized(Struct* given, Struct value) {
  if (given == nullptr || given->size < sizeof given->size) {
    throw std::invalid_argument("pass a struct whose first field is set to its sizeof");
  }
  value.size = given->size;
  std::memcpy(given, &value, std::min(given->size, sizeof value));
}

template <class T>
T& required(T* pointer, const char* what) {
  if (pointer == nullptr) throw std::invalid_argument(std::string(what) + " is NULL");
  return *pointer;
}

// Points into `view`.
cutap_tensor to_c(const kernels::TensorView& view, int32_t device_type, int32_t device_index);

}  // namespace cutap::agent
