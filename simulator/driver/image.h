// What a fatbin, a cubin or PTX text says of its kernels. Their code is never run.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "simulator/twin.h"

namespace cutap::simulator {

struct KernelCode {
  std::string name;
  std::vector<Parameter> parameters;  // known from a cubin or a twin, not from PTX
  int registers = 32, local_bytes = 0, shared_bytes = 0;
  const Twin* twin = nullptr;
};

class Image {
 public:
  // Refuses an image that is damaged, has no code for the simulated device or is newer than the driver.
  explicit Image(const void* data);

  // Refuses an unknown name, and a kernel whose twin takes other parameters.
  std::shared_ptr<const KernelCode> kernel(const std::string& name) const;
  std::vector<std::string> kernel_names() const;
  // Refuses an unknown name.
  size_t global_size(const std::string& name) const;

 private:
  void read_fatbin(const std::byte* data);
  void read_cubin(const std::byte* data);
  void read_ptx(const char* text);

  std::map<std::string, KernelCode> kernels_;
  std::map<std::string, size_t> globals_;
  bool knows_parameters_ = false;
  bool knows_names_ = true;  // not if all its code is compressed: then it has whatever kernel is asked for
};

}  // namespace cutap::simulator
