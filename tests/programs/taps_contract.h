// The device that a contract scenario runs on, used through cutap's C API alone. Its name is the first
// argument.
#pragma once

#include <vector>

#include "tests/programs/taps.h"
#include "tests/programs/taps_toy.h"

namespace program {

class AnyDevice {
 public:
  AnyDevice() : name(argument(0)) {
    static const cutap_backend backend = toy::backend();
    static const cutap_status registered = cutap_backend_register(&backend);
    cutap::check(registered);
    cutap::check(cutap_device_open(name.c_str(), &handle));
    cutap::check(cutap_device_get_properties(name.c_str(), &properties));
    stream = make_stream();
  }

  cutap_stream make_stream() const {
    cutap_stream made = nullptr;
    cutap::check(cutap_stream_create(handle, &made));
    return made;
  }

  cutap_event record(cutap_stream on) const {
    cutap_event event = nullptr;
    cutap::check(cutap_event_create(handle, &event));
    cutap::check(cutap_event_record(handle, event, on));
    return event;
  }

  void synchronize(cutap_stream on) const {
    cutap_event event = record(on);
    cutap::check(cutap_event_synchronize(handle, event));
    cutap_event_destroy(handle, event);
  }

  template <class T>
  T* upload(const std::vector<T>& values) const {
    void* memory = nullptr;
    const size_t bytes = values.size() * sizeof(T);
    cutap::check(cutap_device_allocate(handle, bytes, &memory));
    cutap::check(cutap_device_copy(handle, memory, values.data(), bytes, CUTAP_TO_DEVICE, stream));
    synchronize(stream);
    return static_cast<T*>(memory);
  }

  float* filled(size_t count, float value) const { return upload(std::vector<float>(count, value)); }

  void copy(float* to, const float* from, size_t count, cutap_stream on) const {
    cutap::check(cutap_device_copy(handle, to, from, count * sizeof(float), CUTAP_ON_DEVICE, on));
  }

  cutap::Tensor own(const cutap::Tensor& tensor) const {
    return tensor.on(properties.device_type, properties.device_index);
  }
  cutap::Tensor floats(const float* data, int64_t count) const {
    return own({data, cutap::float32, {count}});
  }

  const std::string name;
  cutap_device* handle = nullptr;
  cutap_device_properties properties = {.size = sizeof properties};
  cutap_stream stream = nullptr;
};

}  // namespace program
