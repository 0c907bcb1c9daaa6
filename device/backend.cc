#include "device/backend.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>

namespace cutap::device {
namespace {

// Filled from the front and never emptied, so it is read without a lock.
constinit std::array<std::atomic<Backend*>, 8> added_backends = {};

template <class Matches>
Backend* first_backend(Matches matches) {
  if (matches(cpu_backend())) return &cpu_backend();
  if (matches(cuda_backend())) return &cuda_backend();
  for (const auto& slot : added_backends) {
    Backend* backend = slot.load();
    if (backend != nullptr && matches(*backend)) return backend;
  }
  return nullptr;
}

std::string list_backend_kinds() {
  std::string kinds;
  first_backend([&](const Backend& backend) {
    kinds += (kinds.empty() ? "" : ", ") + std::string(backend.kind());
    return false;
  });
  return kinds;
}

}  // namespace

std::string explain(const Backend& backend, Error error) {
  switch (error) {
    case error_lost:
    case error_suspended:
      return "the program destroyed the device's context";
    case error_unsupported:
      return "the device cannot do this";
    case error_no_memory:
      return "out of host memory";
    case error_not_recorded:
      return "the event was never recorded";
    case error_other_device:
      return "the stream belongs to another device or context";
    case error_no_device:
      return "there is no such device";
    case error_no_thread:
      return "a thread could not be started; raise the limit on threads";
    default:
      return backend.error_name(error);
  }
}

Backend* find_backend(std::string_view kind) {
  return first_backend([&](const Backend& backend) { return backend.kind() == kind; });
}

Backend* find_backend(int32_t type) {
  return first_backend([&](const Backend& backend) { return backend.type() == type; });
}

const char* add_backend(std::unique_ptr<Backend> backend) {
  const std::string_view kind = backend->kind();
  const auto allowed = [](char c) { return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '_'; };
  if (kind.empty() || kind.size() > 31 || !std::all_of(kind.begin(), kind.end(), allowed)) {
    return "a kind of device is 1 to 31 lower-case letters, digits and underscores";
  }
  const auto clashes = [&](const Backend& other) {
    return other.kind() == kind || other.type() == backend->type();
  };
  const char* taken = "a backend with that kind or device type is already registered";
  if (clashes(cpu_backend()) || clashes(cuda_backend())) return taken;
  for (auto& slot : added_backends) {
    Backend* occupant = nullptr;
    if (slot.compare_exchange_strong(occupant, backend.get())) {
      static_cast<void>(backend.release());
      return nullptr;
    }
    if (clashes(*occupant)) return taken;
  }
  return "at most 8 backends can be registered";
}

DeviceName parse_device_name(std::string_view name) {
  const std::string quoted = "\"" + std::string(name.substr(0, 64)) + "\"";
  const size_t colon = name.find(':');
  Backend* backend = find_backend(name.substr(0, colon));
  if (backend == nullptr) {
    return {.problem = "there is no device called " + quoted + "; the kinds are " + list_backend_kinds()};
  }
  const std::string kind(backend->kind());
  int32_t index = 0;
  if (colon != std::string_view::npos) {
    const char* end = name.data() + name.size();
    const auto [stop, error] = std::from_chars(name.data() + colon + 1, end, index);
    if (error != std::errc() || stop != end || index < 0) {
      return {.problem = quoted + " is not a device name; write \"" + kind + "\" or \"" + kind + ":0\""};
    }
  }
  const int32_t count = backend->count();
  if (count <= 0) return {.problem = "there is no " + kind + " device: " + backend->why_none()};
  if (colon == std::string_view::npos) index = backend->current_index();
  if (index >= count) {
    return {.problem =
                "there is no device " + quoted + "; the last is " + kind + ":" + std::to_string(count - 1)};
  }
  return {backend, index};
}

}  // namespace cutap::device
