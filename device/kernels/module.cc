#include "device/kernels/module.h"

#include <algorithm>
#include <atomic>
#include <bit>

#include "device/cuda/driver.h"
#include "device/kernels/threads.h"

extern "C" const unsigned char cutap_kernels_fatbin[];

namespace cutap::kernels {
namespace {

enum KernelIndex { small_float32, small_float16, small_bfloat16, any_statistics, any_gather };
constexpr const char* kernel_names[] = {"cutap_small_statistics_float32", "cutap_small_statistics_float16",
                                        "cutap_small_statistics_bfloat16", "cutap_statistics",
                                        "cutap_gather"};

// Past this, one block's rounds of loads take longer than several blocks take to meet.
constexpr uint64_t max_small_bytes = 64 << 10;

uint64_t divide_rounding_up(uint64_t dividend, uint64_t divisor) {
  return (dividend + divisor - 1) / divisor;
}

std::optional<KernelIndex> small_kernel(DType dtype, const Layout& layout) {
  const bool aligned = (reinterpret_cast<uintptr_t>(layout.data) | layout.run_bytes) % vector_bytes == 0;
  if (layout.ndim > 0 || !aligned || layout.run_bytes == 0 || layout.run_bytes > max_small_bytes) return {};
  if (dtype == DType::float32) return small_float32;
  if (dtype == DType::float16) return small_float16;
  if (dtype == DType::bfloat16) return small_bfloat16;
  return {};
}

// The widest power of two, up to a vector, that divides the address of every run and `also`.
uint32_t run_alignment(const Layout& layout, uint64_t also) {
  uint64_t bits = reinterpret_cast<uintptr_t>(layout.data) | also | vector_bytes;
  for (int d = 0; d < layout.ndim; ++d) bits |= static_cast<uint64_t>(layout.strides[d]);
  return 1U << std::countr_zero(bits);
}

uint64_t next_launch_tag() {
  static constinit std::atomic<uint64_t> launches{0};
  constexpr uint64_t unlikely_bits = 0xc7a9'5d31'b6e4;
  return (unlikely_bits + launches.fetch_add(1, std::memory_order_relaxed)) << 16;
}

StatisticsParameters statistics_parameters(const TensorView& tensor, const Layout& layout,
                                           Statistics* result) {
  // Every run gets as many windows as the one that starts furthest into its first could need.
  const uint32_t first_skew = window_skew(layout.data, tensor.dtype);
  const uint32_t worst_skew = layout.ndim == 0 ? first_skew : vector_bytes - run_alignment(layout, 0);
  const uint64_t windows_per_run = divide_rounding_up(worst_skew + layout.run_bytes, vector_bytes);

  const uint64_t head_bytes = -reinterpret_cast<uintptr_t>(layout.data) % vector_bytes;
  const bool has_plain = head_bytes % element_bytes(tensor.dtype) == 0 && layout.run_bytes > head_bytes;
  return {.result = result,
          .elements = tensor.elements(),
          .launch_tag = next_launch_tag(),
          .windows = windows_per_run * layout.runs,
          .windows_per_run = windows_per_run,
          .first_plain = head_bytes > 0 ? 1U : 0U,
          .plain = has_plain ? (layout.run_bytes - head_bytes) / vector_bytes : 0,
          .plain_data = has_plain ? layout.data + head_bytes : nullptr,
          .dtype = tensor.dtype,
          .layout = layout};
}

template <class Parameters>
CUresult launch_kernel(CUfunction function, uint64_t blocks, unsigned threads, Parameters parameters,
                       CUstream stream) {
  void* pointers[] = {&parameters};
  return CUTAP_DRIVER(cuLaunchKernel)(function, static_cast<unsigned>(blocks), 1, 1, threads, 1, 1, 0, stream,
                                      pointers, nullptr);
}

// Whether cuMemcpy2DAsync takes it. A greater pitch would be refused, and would spoil a capture.
bool evenly_spaced_rows(const Layout& layout) {
  return layout.ndim == 1 && layout.strides[0] >= static_cast<int64_t>(layout.run_bytes) &&
         layout.strides[0] <= std::numeric_limits<int32_t>::max();
}

std::string explain_refusal(CUresult error) {
  const char* name = "an unknown error";
  if (const char* known = nullptr; CUTAP_DRIVER(cuGetErrorName)(error, &known) == CUDA_SUCCESS) name = known;
  int driver = CUDA_VERSION;
  CUTAP_DRIVER(cuDriverGetVersion)(&driver);
  const auto version = [](int number) {
    return std::to_string(number / 1000) + "." + std::to_string(number % 1000 / 10);
  };

  std::string remedy = "health needs a GPU of compute capability 7.5 or later";
  if (driver < CUDA_VERSION) {
    remedy = "upgrade the driver to one for CUDA " + version(CUDA_VERSION) +
             ", or build cutap with the CUDA " + version(driver) + " Toolkit";
  } else if (error == CUDA_ERROR_OUT_OF_MEMORY) {
    remedy = "leave a few megabytes of device memory free, or make the first tap earlier";
  } else if (error != CUDA_ERROR_NO_BINARY_FOR_GPU) {
    remedy = "check the driver with `cutap doctor`";
  }
  return std::string("the driver refused the statistics kernel (") + name +
         "), so activation health is off on this GPU, though raw capture still works; " + remedy;
}

}  // namespace

Module::Module(LaunchShape shape) : shape_(shape) {
  if (const CUresult error = load(); error != CUDA_SUCCESS) refusal_ = explain_refusal(error);
}

CUresult Module::load() {
  CUdevice device = 0;
  int multiprocessors = 0;
  CUmodule module = nullptr;
  CUresult error = CUTAP_DRIVER(cuCtxGetDevice)(&device);
  if (error == CUDA_SUCCESS) {
    error = CUTAP_DRIVER(cuDeviceGetAttribute)(&multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
                                               device);
  }
  if (error == CUDA_SUCCESS) error = CUTAP_DRIVER(cuModuleLoadData)(&module, cutap_kernels_fatbin);
  // Under lazy loading, this is the call that puts a kernel on the device.
  for (size_t index = 0; index < functions_.size() && error == CUDA_SUCCESS; ++index) {
    error = CUTAP_DRIVER(cuModuleGetFunction)(&functions_[index], module, kernel_names[index]);
  }
  multiprocessors_ = static_cast<unsigned>(std::max(multiprocessors, 1));
  return error;
}

CUresult Module::statistics(const TensorView& tensor, CUdeviceptr result, CUstream stream) const {
  if (!loaded()) return CUDA_ERROR_NOT_SUPPORTED;
  auto* statistics = reinterpret_cast<Statistics*>(result);
  const Layout layout = layout_in_any_order(tensor);

  if (const std::optional<KernelIndex> kernel = small_kernel(tensor.dtype, layout)) {
    const auto bytes = static_cast<uint32_t>(layout.run_bytes);
    const unsigned threads =
        std::clamp(std::bit_ceil(bytes / shape_.small_bytes_per_thread), 32U, max_small_threads);
    return launch_kernel(functions_[*kernel], 1, threads,
                         SmallStatisticsParameters{layout.data, statistics, bytes}, stream);
  }
  const StatisticsParameters parameters = statistics_parameters(tensor, layout, statistics);
  // Where a thread has only one load in flight, more threads hide the latency.
  const bool unrolled = layout.ndim == 0 && usual_activation(tensor.dtype);
  const uint64_t per_block = uint64_t{shape_.threads} * (unrolled ? loads_in_flight : 1);
  const uint64_t blocks = std::clamp<uint64_t>(divide_rounding_up(parameters.windows, per_block), 1,
                                               uint64_t{multiprocessors_} * shape_.blocks_per_multiprocessor);
  return launch_kernel(functions_[any_statistics], blocks, shape_.threads, parameters, stream);
}

bool Module::can_gather(const TensorView& tensor) const {
  if (loaded()) return true;
  const Layout layout = layout_in_order(tensor);
  return layout.ndim == 0 || evenly_spaced_rows(layout);
}

CUresult Module::gather(const TensorView& tensor, CUdeviceptr destination, CUstream stream,
                        bool as_kernel) const {
  const Layout layout = layout_in_order(tensor);
  const auto source = reinterpret_cast<CUdeviceptr>(layout.data);
  if (layout.run_bytes == 0) return CUDA_SUCCESS;

  if (loaded() && (layout.ndim > 0 || as_kernel)) {
    const uint32_t unit = run_alignment(layout, destination | layout.run_bytes);
    const GatherParameters parameters{.destination = reinterpret_cast<std::byte*>(destination),
                                      .units = tensor.bytes() / unit,
                                      .units_per_run = layout.run_bytes / unit,
                                      .unit_bytes = unit,
                                      .layout = layout};
    const uint64_t blocks =
        std::min(divide_rounding_up(parameters.units, shape_.threads), uint64_t{multiprocessors_} * 16);
    return launch_kernel(functions_[any_gather], blocks, shape_.threads, parameters, stream);
  }
  if (layout.ndim == 0) return CUTAP_DRIVER(cuMemcpyDtoDAsync)(destination, source, layout.run_bytes, stream);
  if (!evenly_spaced_rows(layout)) return CUDA_ERROR_NOT_SUPPORTED;

  CUDA_MEMCPY2D rows = {};
  rows.srcMemoryType = rows.dstMemoryType = CU_MEMORYTYPE_DEVICE;
  rows.srcDevice = source;
  rows.srcPitch = static_cast<size_t>(layout.strides[0]);
  rows.dstDevice = destination;
  rows.dstPitch = rows.WidthInBytes = layout.run_bytes;
  rows.Height = layout.runs;
  return CUTAP_DRIVER(cuMemcpy2DAsync)(&rows, stream);
}

}  // namespace cutap::kernels
