// A tensor's memory as equal runs of adjacent bytes, with as few dimensions around them as possible.
#pragma once

#include "device/kernels/tensor.h"

namespace cutap::kernels {

struct Layout {
  const std::byte* data = nullptr;  // The first run.
  uint64_t run_bytes = 0;
  uint64_t runs = 1;
  int32_t ndim = 0;                      // 0 if there is one run.
  uint64_t shape[max_dimensions] = {};   // Innermost first.
  int64_t strides[max_dimensions] = {};  // In bytes.
};

// The runs, one after another, are the elements in row-major order.
Layout layout_in_order(const TensorView& tensor);

// The same elements in the order of their addresses, so that a transposed or flipped tensor is one run.
Layout layout_in_any_order(const TensorView& tensor);

// Returns the remainder. Neither side divides 64 bits quickly, and nearly all indices fit in 32.
CUTAP_HOST_DEVICE uint64_t divide(uint64_t& index, uint64_t divisor) {
  const uint64_t dividend = index;
  index = (dividend | divisor) >> 32 == 0 ? static_cast<uint32_t>(dividend) / static_cast<uint32_t>(divisor)
                                          : dividend / divisor;
  return dividend - index * divisor;
}

CUTAP_HOST_DEVICE const std::byte* run_address(const Layout& layout, uint64_t run) {
  int64_t offset = 0;
  CUTAP_KEEP_ROLLED
  for (int d = 0; d < layout.ndim; ++d) {
    const uint64_t index = d + 1 < layout.ndim ? divide(run, layout.shape[d]) : run;
    offset += static_cast<int64_t>(index) * layout.strides[d];
  }
  return layout.data + offset;
}

}  // namespace cutap::kernels
