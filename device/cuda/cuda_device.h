#pragma once

#include <memory>
#include <optional>

#include "device/device.h"

namespace cutap::device {

// `context` is a CUcontext.
std::unique_ptr<Device> make_cuda_device(Backend& backend, int32_t index, const void* context);

// Whether a stream is one of the default ones, which belong to whichever context is current.
bool is_default_cuda_stream(Stream stream);

// The id of the capture that a stream has just begun, as Device::capture_state() will give it.
std::optional<uint64_t> cuda_capture_id(Stream stream);

// A cloned graph's copy of a node of its original, or null.
const void* node_in_clone(const void* node, void* clone);

// For the hook of a call that destroys contexts. Whether `context` is the primary one of device `index`; and,
// once that is gone, that our reference to it is too.
bool is_primary_context(int32_t index, const void* context);
bool primary_context_is_active(int32_t index);
void forget_primary_context(int32_t index);

}  // namespace cutap::device
