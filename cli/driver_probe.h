#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace cutap::cli {

struct ProbedDevice {
  std::string name;
  std::string uuid;
  int major = 0;
  int minor = 0;
  uint64_t memory_bytes = 0;
};

struct DriverProbe {
  std::string path;    // Empty if no libcuda.so.1 loads.
  std::string source;  // Where the loader found it, in a user's words.
  int version = 0;     // As in 13000 for CUDA 13.0.
  std::vector<ProbedDevice> devices;
  std::string problem;  // Empty if the driver works and has a device.
  std::string remedy;
};

// Loads and initialises the driver, so children forked afterwards cannot use CUDA. Makes no context.
DriverProbe probe_driver();

// Why the kernels that come with cutap cannot run on the first device, or nothing.
std::string obstacle_to_kernels(const DriverProbe& driver);

// "13.0" for 13000.
std::string cuda_release(int version);

}  // namespace cutap::cli
