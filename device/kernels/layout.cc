#include "device/kernels/layout.h"

#include <utility>

namespace cutap::kernels {

Layout layout_in_order(const TensorView& tensor) {
  Layout layout{.data = static_cast<const std::byte*>(tensor.data)};
  if (tensor.elements() == 0) return layout;

  const auto element = static_cast<int64_t>(element_bytes(tensor.dtype));
  layout.run_bytes = element_bytes(tensor.dtype);
  for (int d = tensor.ndim - 1; d >= 0; --d) {
    const auto size = static_cast<uint64_t>(tensor.shape[d]);
    if (size == 1) continue;
    const int64_t stride = tensor.strides[d] * element;
    if (layout.ndim == 0 && stride == static_cast<int64_t>(layout.run_bytes)) {
      layout.run_bytes *= size;
      continue;
    }
    layout.runs *= size;
    const int last = layout.ndim - 1;
    if (last >= 0 && stride == layout.strides[last] * static_cast<int64_t>(layout.shape[last])) {
      layout.shape[last] *= size;
    } else {
      layout.shape[layout.ndim] = size;
      layout.strides[layout.ndim++] = stride;
    }
  }
  return layout;
}

Layout layout_in_any_order(const TensorView& tensor) {
  if (tensor.contiguous()) return layout_in_order(tensor);

  TensorView sorted = tensor;
  int64_t first_element = 0;
  // A broadcast dimension, of stride 0, goes outermost, where it does not cut the runs short.
  const auto distance = [&sorted](int d) { return static_cast<uint64_t>(sorted.strides[d]) - 1; };
  for (int d = 0; d < sorted.ndim; ++d) {
    if (sorted.strides[d] < 0) {
      first_element += sorted.strides[d] * (sorted.shape[d] - 1);
      sorted.strides[d] = -sorted.strides[d];
    }
    for (int at = d; at > 0 && distance(at) > distance(at - 1); --at) {
      std::swap(sorted.shape[at], sorted.shape[at - 1]);
      std::swap(sorted.strides[at], sorted.strides[at - 1]);
    }
  }
  sorted.data = static_cast<const std::byte*>(tensor.data) +
                first_element * static_cast<int64_t>(element_bytes(tensor.dtype));
  return layout_in_order(sorted);
}

}  // namespace cutap::kernels
