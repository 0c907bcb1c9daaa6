// Green contexts, as far as their lives go. Each is a context of its own, with the whole device.
#include "simulator/driver/entry.h"
#include "simulator/driver/machine.h"

namespace cutap::simulator {
namespace {

std::shared_ptr<Context> green_context(CUgreenCtx handle) {
  return machine().contexts.get(reinterpret_cast<CUcontext>(handle));
}

}  // namespace

CUSIM_API(cuDeviceGetDevResource, 12040, , CUdevice device, CUdevResource* resource, CUdevResourceType type) {
  machine().device(device);
  require(type == CU_DEV_RESOURCE_TYPE_SM, "no such resource", CUDA_ERROR_INVALID_RESOURCE_TYPE);
  at(resource) = {.type = type};
}

CUSIM_API(cuDevSmResourceSplitByCount, 12040, , CUdevResource* result, unsigned* groups,
          const CUdevResource* input, CUdevResource*, unsigned, unsigned) {
  at(groups) = 1;
  set_if_wanted(result, at(input));
}

CUSIM_API(cuDevResourceGenerateDesc, 12040, , CUdevResourceDesc* description, CUdevResource* resources,
          unsigned count) {
  require(resources && count != 0, "no resource was given");
  at(description) = reinterpret_cast<CUdevResourceDesc>(resources);
}

CUSIM_API(cuGreenCtxCreate, 12040, , CUgreenCtx* handle, CUdevResourceDesc description, CUdevice device,
          unsigned flags) {
  machine().device(device);
  require(handle && description && flags == CU_GREEN_CTX_DEFAULT_STREAM, "an argument is not valid");
  auto context = std::make_shared<Context>();
  context->device = device;
  activate(*context);
  *handle = reinterpret_cast<CUgreenCtx>(machine().contexts.add(context));
}

CUSIM_API(cuCtxFromGreenCtx, 12040, , CUcontext* context, CUgreenCtx green) {
  at(context) = green_context(green)->handle;
}

CUSIM_API(cuGreenCtxDestroy, 12040, , CUgreenCtx green) {
  const auto context = green_context(green);
  deactivate(*context);
  machine().contexts.remove(context->handle);
}

}  // namespace cutap::simulator
