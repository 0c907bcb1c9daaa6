#pragma once

#include <memory>

#include "device/device.h"

namespace cutap::device {

// `context` is a CUcontext.
std::unique_ptr<Device> make_cuda_device(Backend& backend, int32_t index, const void* context);

// Whether a stream is one of the default ones, which belong to whichever context is current.
bool is_default_cuda_stream(Stream stream);

// For the hook of a call that destroys contexts. Whether `context` is the primary one of device `index`; and,
// once that is gone, that our reference to it is too.
bool is_primary_context(int32_t index, const void* context);
bool primary_context_is_active(int32_t index);
void forget_primary_context(int32_t index);

}  // namespace cutap::device
