#include "simulator/driver/capture.h"
#include "simulator/driver/entry.h"

namespace cutap::simulator {
namespace {

void create_context(CUcontext* handle, unsigned flags, CUdevice device) {
  machine().device(device);
  require(handle && flags <= CU_CTX_FLAGS_MASK, "an argument is not valid");
  auto context = std::make_shared<Context>();
  context->device = device;
  context->flags = flags;
  activate(*context);
  *handle = machine().contexts.add(context);
  thread_objects().contexts.push_back(std::move(context));
}

void destroy_context(CUcontext handle) {
  require(handle != nullptr, "the context is null");
  const auto context = machine().contexts.get(handle);
  require(!context->primary, "a primary context is released, not destroyed", CUDA_ERROR_INVALID_CONTEXT);
  if (current_context_handle() == handle) thread_objects().contexts.pop_back();
  deactivate(*context);
  machine().contexts.remove(handle);
}

void push_context(CUcontext handle) {
  require(handle != nullptr, "the context is null");
  thread_objects().contexts.push_back(machine().contexts.get(handle));
}

void pop_context(CUcontext* handle) {
  require(current_context_handle() != nullptr, "no context is current on this thread",
          CUDA_ERROR_INVALID_CONTEXT);
  set_if_wanted(handle, current_context_handle());
  thread_objects().contexts.pop_back();
}

void release_primary(CUdevice ordinal) {
  Device& device = machine().device(ordinal);
  require(device.retains > 0, "the primary context is not retained", CUDA_ERROR_INVALID_CONTEXT);
  if (--device.retains == 0) deactivate(*device.primary);
}

// The given context or else the current one, even if it has faulted.
Context& named_context(CUcontext handle) {
  require(handle || current_context_handle(), "no context is current on this thread",
          CUDA_ERROR_INVALID_CONTEXT);
  Context& context = handle ? *machine().contexts.get(handle) : *thread_objects().contexts.back();
  require(context.active, "the context has been destroyed", CUDA_ERROR_CONTEXT_IS_DESTROYED);
  return context;
}

void synchronize_context(CUcontext handle) {
  const auto context = named_context(handle).usable().shared_from_this();
  forbid_if_capturing(*context, "synchronising a context");
  machine().scheduler.finish(*context);
  context->usable();
}

}  // namespace

CUSIM_API(cuDevicePrimaryCtxRetain, 7000, , CUcontext* handle, CUdevice ordinal) {
  Device& device = machine().device(ordinal);
  at(handle) = device.primary->handle;
  ++device.retains;
  if (!device.primary->active) activate(*device.primary);
}

CUSIM_API(cuDevicePrimaryCtxRelease, 7000, , CUdevice device) { release_primary(device); }
CUSIM_API(cuDevicePrimaryCtxRelease, 11000, _v2, CUdevice device) { release_primary(device); }
CUSIM_API(cuDevicePrimaryCtxReset, 7000, , CUdevice device) { deactivate(*machine().device(device).primary); }
CUSIM_API(cuDevicePrimaryCtxReset, 11000, _v2, CUdevice device) {
  deactivate(*machine().device(device).primary);
}

CUSIM_API(cuDevicePrimaryCtxSetFlags, 11000, _v2, CUdevice device, unsigned flags) {
  machine().device(device).primary->flags = flags;
}

CUSIM_API(cuDevicePrimaryCtxGetState, 7000, , CUdevice device, unsigned* flags, int* active) {
  at(flags) = machine().device(device).primary->flags;
  at(active) = machine().device(device).primary->active;
}

CUSIM_API(cuCtxCreate, 3020, _v2, CUcontext* handle, unsigned flags, CUdevice device) {
  create_context(handle, flags, device);
}

CUSIM_API(cuCtxCreate, 11040, _v3, CUcontext* handle, CUexecAffinityParam*, int, unsigned flags,
          CUdevice device) {
  create_context(handle, flags, device);
}

CUSIM_API(cuCtxCreate, 12050, _v4, CUcontext* handle, CUctxCreateParams*, unsigned flags, CUdevice device) {
  create_context(handle, flags, device);
}

CUSIM_API(cuCtxDestroy, 2000, , CUcontext handle) { destroy_context(handle); }
CUSIM_API(cuCtxDestroy, 4000, _v2, CUcontext handle) { destroy_context(handle); }
CUSIM_API(cuCtxPushCurrent, 2000, , CUcontext handle) { push_context(handle); }
CUSIM_API(cuCtxPushCurrent, 4000, _v2, CUcontext handle) { push_context(handle); }
CUSIM_API(cuCtxPopCurrent, 2000, , CUcontext* handle) { pop_context(handle); }
CUSIM_API(cuCtxPopCurrent, 4000, _v2, CUcontext* handle) { pop_context(handle); }

CUSIM_API(cuCtxSetCurrent, 4000, , CUcontext handle) {
  auto context = handle ? machine().contexts.get(handle) : nullptr;
  auto& stack = thread_objects().contexts;
  if (!stack.empty()) stack.pop_back();
  if (context) stack.push_back(std::move(context));
}

CUSIM_API(cuCtxGetCurrent, 4000, , CUcontext* handle) { at(handle) = current_context_handle(); }
CUSIM_API(cuCtxGetDevice, 2000, , CUdevice* device) { at(device) = named_context(nullptr).device; }
CUSIM_API(cuCtxGetDevice, 13000, _v2, CUdevice* device, CUcontext handle) {
  at(device) = named_context(handle).device;
}
CUSIM_API(cuCtxGetFlags, 7000, , unsigned* flags) { at(flags) = named_context(nullptr).flags; }
CUSIM_API(cuCtxGetId, 12000, , CUcontext handle, unsigned long long* id) {
  at(id) = named_context(handle).id;
}

CUSIM_API(cuCtxGetApiVersion, 3020, , CUcontext handle, unsigned* version) {
  named_context(handle);
  at(version) = 3020;
}

CUSIM_API(cuCtxSynchronize, 2000, , ) { synchronize_context(nullptr); }
CUSIM_API(cuCtxSynchronize, 13000, _v2, CUcontext handle) { synchronize_context(handle); }
CUSIM_API(cuCtxSetLimit, 3010, , CUlimit limit, size_t value) { current_context().limits[limit] = value; }
CUSIM_API(cuCtxGetLimit, 3010, , size_t* value, CUlimit limit) {
  at(value) = current_context().limits[limit];
}

CUSIM_API(cuCtxGetStreamPriorityRange, 5050, , int* least, int* greatest) {
  current_context();
  set_if_wanted(least, 0);
  set_if_wanted(greatest, kGreatestPriority);
}

CUSIM_API(cuCtxEnablePeerAccess, 4000, , CUcontext peer, unsigned flags) {
  require(flags == 0, "the flags must be 0");
  const int device = machine().contexts.get(peer)->device;
  require(device != current_context().device, "a device is not its own peer",
          CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
  require(current_context().peers.insert(device).second, "peer access is on already",
          CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
}

CUSIM_API(cuCtxDisablePeerAccess, 4000, , CUcontext peer) {
  require(current_context().peers.erase(machine().contexts.get(peer)->device) == 1, "peer access is not on",
          CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
}

}  // namespace cutap::simulator
