// A kind of device: "cuda", "cpu", or one registered through the C API.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "device/device.h"

namespace cutap::device {

struct Properties {
  char name[128] = {};
  int32_t major = 0;
  int32_t minor = 0;
  bool supports_bf16 = false;
  uint64_t memory_bytes = 0;
  uint64_t memory_used_bytes = 0;
};

// Lives as long as the process, and on into a forked child: it holds no lock.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string_view kind() const = 0;
  virtual int32_t type() const = 0;

  virtual int32_t count() = 0;
  virtual int32_t current_index() = 0;
  virtual Error properties(int32_t index, Properties& properties) = 0;

  // The context of device `index` in which work for `stream` belongs. Null where a device has only one.
  virtual Error find_context(int32_t /*index*/, Stream, const void*& context) {
    context = nullptr;
    return 0;
  }
  // Asks nothing of the device.
  virtual std::unique_ptr<Device> open(int32_t index, const void* context) = 0;

  virtual std::string error_name(Error error) const { return "error " + std::to_string(error); }
  // What to tell a user who named a device of this kind when count() is 0.
  virtual std::string why_none() { return "its backend reports none"; }
};

std::string explain(const Backend& backend, Error error);

Backend& cpu_backend();
Backend& cuda_backend();

// Null if there is none.
Backend* find_backend(std::string_view kind);
Backend* find_backend(int32_t type);

// Returns null, or why the backend was not added.
const char* add_backend(std::unique_ptr<Backend> backend);

// "cuda:1" taken apart. With no index it means the calling thread's current device.
struct DeviceName {
  Backend* backend =
      nullptr;  // Null when the name is wrong, and then `problem` gives the cause and the remedy.
  int32_t index = 0;
  std::string problem{};
};
DeviceName parse_device_name(std::string_view name);

}  // namespace cutap::device
