// Modules and their functions; libraries and their kernels, which have a module and a function in each
// context.
#include <fstream>
#include <iterator>

#include "simulator/driver/capture.h"
#include "simulator/driver/entry.h"
#include "simulator/driver/settings.h"

namespace cutap::simulator {
namespace {

constexpr int kDefaultSharedBytes = 48 << 10;

std::shared_ptr<const Image> read_image_file(const char* path) {
  std::ifstream file(&at(path), std::ios::binary);
  require(file.is_open(), "the file cannot be opened", CUDA_ERROR_FILE_NOT_FOUND);
  const std::string contents(std::istreambuf_iterator<char>(file), {});
  return std::make_shared<Image>(contents.c_str());
}

std::shared_ptr<Module> add_module(std::shared_ptr<const Image> image, const Context& context) {
  auto module = std::make_shared<Module>();
  module->image = std::move(image);
  module->context = &context;
  machine().modules.add(module);
  return module;
}

void load_module(CUmodule* module, const void* data) {
  const Context& context = current_context();
  at(module) = add_module(std::make_shared<Image>(data), context)->handle;
}

CUlibrary add_library(std::shared_ptr<const Image> image) {
  auto library = std::make_shared<Library>();
  library->image = std::move(image);
  return machine().libraries.add(std::move(library));
}

std::shared_ptr<Module> module_in(const Context& context, const Library& library) {
  const auto loaded = machine().modules.select(
      [&](const Module& m) { return m.library == library.handle && m.context == &context; });
  if (!loaded.empty()) return loaded.front();
  auto module = add_module(library.image, context);
  module->library = library.handle;
  return module;
}

CUfunction function_named(Module& module, const std::string& name) {
  if (!module.functions.contains(name)) {
    auto function = std::make_shared<Function>();
    function->code = module.image->kernel(name);
    function->context = module.context;
    function->module = module.handle;
    module.functions[name] = machine().functions.add(std::move(function));
  }
  return module.functions[name];
}

CUkernel kernel_named(Library& library, const std::string& name) {
  if (!library.kernels.contains(name)) {
    auto kernel = std::make_shared<Kernel>();
    kernel->library = library.handle;
    kernel->prototype.code = library.image->kernel(name);
    library.kernels[name] = machine().kernels.add(std::move(kernel));
  }
  return library.kernels[name];
}

void get_global(CUdeviceptr* address, size_t* bytes, Module& module, const char* name) {
  const size_t size = module.image->global_size(&at(name));
  if (!module.globals.contains(name)) {
    const Allocation& allocation =
        machine().memory.allocate(Memory::device, size, module.context->device, module.context);
    std::fill_n(allocation.bytes, size, std::byte{});
    module.globals[name] = allocation.address;
  }
  set_if_wanted(address, module.globals[name]);
  set_if_wanted(bytes, size);
}

void get_parameter(const KernelCode& code, size_t index, size_t* offset, size_t* size) {
  require(index < code.parameters.size(), "the kernel has no such parameter");
  at(offset) = code.parameters[index].offset;
  set_if_wanted(size, code.parameters[index].size);
}

void set_function_attribute(Function& function, CUfunction_attribute attribute, int value) {
  require(attribute >= CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && attribute < CU_FUNC_ATTRIBUTE_MAX,
          "that attribute cannot be set");
  function.changed_attributes[attribute] = value;
}

void unload_when_idle(const std::vector<std::shared_ptr<Module>>& modules) {
  forbid_if_unsafe("unloading a module");
  for (const auto& module : modules) {
    const auto context = module->context->shared_from_this();
    unload(*module);
    machine().scheduler.finish(*context);
  }
}

}  // namespace

int Function::attribute(CUfunction_attribute which) const {
  if (changed_attributes.contains(which)) return changed_attributes.at(which);
  switch (which) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return 1024;
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES:
      return code->shared_bytes;
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES:
      return code->local_bytes;
    case CU_FUNC_ATTRIBUTE_NUM_REGS:
      return code->registers;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION:
      return static_cast<int>(setting(Setting::compute_capability));
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
      return std::max(kDefaultSharedBytes - code->shared_bytes, 0);
    default:
      require(which < CU_FUNC_ATTRIBUTE_MAX, "no such function attribute");
      return 0;
  }
}

std::shared_ptr<Function> function_in(const Context& context, const Kernel& kernel) {
  const auto module = module_in(context, *machine().libraries.get(kernel.library));
  auto function = machine().functions.get(function_named(*module, kernel.prototype.code->name));
  function->kernel = kernel.handle;
  for (const auto& [attribute, value] : kernel.prototype.changed_attributes)
    function->changed_attributes[attribute] = value;
  return function;
}

void unload(const Module& module) {
  for (const auto& [name, function] : module.functions) machine().functions.remove(function);
  for (const auto& [name, address] : module.globals) machine().memory.release(address);
  machine().modules.remove(module.handle);
}

CUSIM_API(cuModuleLoad, 2000, , CUmodule* module, const char* path) {
  at(module) = add_module(read_image_file(path), current_context())->handle;
}

CUSIM_API(cuModuleLoadData, 2000, , CUmodule* module, const void* data) { load_module(module, data); }
CUSIM_API(cuModuleLoadFatBinary, 2000, , CUmodule* module, const void* data) { load_module(module, data); }

CUSIM_API(cuModuleLoadDataEx, 2010, , CUmodule* module, const void* data, unsigned, CUjit_option*, void**) {
  load_module(module, data);
}

CUSIM_API(cuModuleUnload, 2000, , CUmodule handle) {
  const auto module = machine().modules.get(handle);
  require(!module->library, "a library owns that module", CUDA_ERROR_NOT_PERMITTED);
  unload_when_idle({module});
}

CUSIM_API(cuModuleGetFunction, 2000, , CUfunction* function, CUmodule module, const char* name) {
  at(function) = function_named(*machine().modules.get(module), &at(name));
}

CUSIM_API(cuModuleGetFunctionCount, 12040, , unsigned* count, CUmodule module) {
  at(count) = static_cast<unsigned>(machine().modules.get(module)->image->kernel_names().size());
}

CUSIM_API(cuModuleEnumerateFunctions, 12040, , CUfunction* functions, unsigned count, CUmodule handle) {
  Module& module = *machine().modules.get(handle);
  const auto names = module.image->kernel_names();
  for (size_t i = 0; i < count && i < names.size(); ++i) at(functions + i) = function_named(module, names[i]);
}

CUSIM_API(cuModuleGetGlobal, 3020, _v2, CUdeviceptr* address, size_t* bytes, CUmodule module,
          const char* name) {
  get_global(address, bytes, *machine().modules.get(module), name);
}

CUSIM_API(cuFuncGetName, 12030, , const char** name, CUfunction function) {
  at(name) = machine().functions.get(function)->code->name.c_str();
}

CUSIM_API(cuFuncGetModule, 11000, , CUmodule* module, CUfunction function) {
  at(module) = machine().functions.get(function)->module;
}

CUSIM_API(cuFuncGetAttribute, 2020, , int* value, CUfunction_attribute attribute, CUfunction function) {
  at(value) = machine().functions.get(function)->attribute(attribute);
}

CUSIM_API(cuFuncSetAttribute, 9000, , CUfunction function, CUfunction_attribute attribute, int value) {
  set_function_attribute(*machine().functions.get(function), attribute, value);
}

CUSIM_API(cuFuncGetParamInfo, 12040, , CUfunction function, size_t index, size_t* offset, size_t* size) {
  get_parameter(*machine().functions.get(function)->code, index, offset, size);
}

CUSIM_API(cuFuncSetCacheConfig, 3000, , CUfunction function, CUfunc_cache) {
  machine().functions.get(function);
}
CUSIM_API(cuFuncLoad, 12040, , CUfunction function) { machine().functions.get(function); }

CUSIM_API(cuFuncIsLoaded, 12040, , CUfunctionLoadingState* state, CUfunction function) {
  machine().functions.get(function);
  at(state) = CU_FUNCTION_LOADING_STATE_LOADED;
}

CUSIM_API(cuLibraryLoadData, 12000, , CUlibrary* library, const void* data, CUjit_option*, void**, unsigned,
          CUlibraryOption*, void**, unsigned) {
  at(library) = add_library(std::make_shared<Image>(data));
}

CUSIM_API(cuLibraryLoadFromFile, 12000, , CUlibrary* library, const char* path, CUjit_option*, void**,
          unsigned, CUlibraryOption*, void**, unsigned) {
  at(library) = add_library(read_image_file(path));
}

CUSIM_API(cuLibraryUnload, 12000, , CUlibrary handle) {
  const auto library = machine().libraries.get(handle);
  unload_when_idle(machine().modules.select([&](const Module& module) { return module.library == handle; }));
  for (const auto& [name, kernel] : library->kernels) machine().kernels.remove(kernel);
  machine().libraries.remove(handle);
}

CUSIM_API(cuLibraryGetKernel, 12000, , CUkernel* kernel, CUlibrary library, const char* name) {
  at(kernel) = kernel_named(*machine().libraries.get(library), &at(name));
}

CUSIM_API(cuLibraryGetKernelCount, 12040, , unsigned* count, CUlibrary library) {
  at(count) = static_cast<unsigned>(machine().libraries.get(library)->image->kernel_names().size());
}

CUSIM_API(cuLibraryEnumerateKernels, 12040, , CUkernel* kernels, unsigned count, CUlibrary handle) {
  Library& library = *machine().libraries.get(handle);
  const auto names = library.image->kernel_names();
  for (size_t i = 0; i < count && i < names.size(); ++i) at(kernels + i) = kernel_named(library, names[i]);
}

CUSIM_API(cuLibraryGetModule, 12000, , CUmodule* module, CUlibrary library) {
  at(module) = module_in(current_context(), *machine().libraries.get(library))->handle;
}

CUSIM_API(cuLibraryGetGlobal, 12000, , CUdeviceptr* address, size_t* bytes, CUlibrary library,
          const char* name) {
  get_global(address, bytes, *module_in(current_context(), *machine().libraries.get(library)), name);
}

CUSIM_API(cuKernelGetFunction, 12000, , CUfunction* function, CUkernel kernel) {
  at(function) = function_in(current_context(), *machine().kernels.get(kernel))->handle;
}

CUSIM_API(cuKernelGetLibrary, 12050, , CUlibrary* library, CUkernel kernel) {
  at(library) = machine().kernels.get(kernel)->library;
}

CUSIM_API(cuKernelGetName, 12030, , const char** name, CUkernel kernel) {
  at(name) = machine().kernels.get(kernel)->prototype.code->name.c_str();
}

CUSIM_API(cuKernelGetAttribute, 12000, , int* value, CUfunction_attribute attribute, CUkernel kernel,
          CUdevice device) {
  machine().device(device);
  at(value) = machine().kernels.get(kernel)->prototype.attribute(attribute);
}

CUSIM_API(cuKernelSetAttribute, 12000, , CUfunction_attribute attribute, int value, CUkernel kernel,
          CUdevice device) {
  machine().device(device);
  set_function_attribute(machine().kernels.get(kernel)->prototype, attribute, value);
}

CUSIM_API(cuKernelGetParamInfo, 12040, , CUkernel kernel, size_t index, size_t* offset, size_t* size) {
  get_parameter(*machine().kernels.get(kernel)->prototype.code, index, offset, size);
}

CUSIM_API(cuKernelSetCacheConfig, 12000, , CUkernel kernel, CUfunc_cache, CUdevice) {
  machine().kernels.get(kernel);
}

}  // namespace cutap::simulator
