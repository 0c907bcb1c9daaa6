#include "device/kernels/tensor.h"

namespace cutap::kernels {
namespace {

struct DTypeRow {
  DType dtype;
  uint8_t dlpack_code;
  const char* name;
};

constexpr DTypeRow dtype_rows[] = {
#define CUTAP_DTYPE(name, storage, code, file_name) {DType::name, code, #name},
    CUTAP_DTYPES(CUTAP_DTYPE)
#undef CUTAP_DTYPE
};

// More than any address space holds, and small enough that no sum of byte offsets overflows.
constexpr int64_t max_tensor_elements = int64_t{1} << 54;

bool product_within_limit(int64_t a, int64_t b) {
  int64_t product = 0;
  return !__builtin_mul_overflow(a, b, &product) && product > -max_tensor_elements &&
         product < max_tensor_elements;
}

}  // namespace

const char* dtype_name(DType dtype) {
  return dtype == DType::boolean ? "bool" : dtype_rows[static_cast<size_t>(dtype)].name;
}

uint8_t dlpack_code(DType dtype) { return dtype_rows[static_cast<size_t>(dtype)].dlpack_code; }

std::optional<DType> dtype_from_dlpack(uint8_t code, uint8_t bits, uint16_t lanes) {
  for (const DTypeRow& row : dtype_rows) {
    if (row.dlpack_code == code && element_bytes(row.dtype) * 8 == bits && lanes == 1) return row.dtype;
  }
  return std::nullopt;
}

uint64_t TensorView::elements() const {
  uint64_t count = 1;
  for (int d = 0; d < ndim; ++d) count *= static_cast<uint64_t>(shape[d]);
  return count;
}

bool TensorView::contiguous() const {
  if (elements() == 0) return true;
  int64_t expected = 1;
  for (int d = ndim - 1; d >= 0; --d) {
    if (shape[d] != 1 && strides[d] != expected) return false;
    expected *= shape[d];
  }
  return true;
}

const char* describe(const void* data, DType dtype, int32_t ndim, const int64_t* shape,
                     const int64_t* strides, TensorView& view) {
  static_assert(max_dimensions == 8, "the sentence below gives the number");
  if (ndim < 0 || ndim > max_dimensions) return "a tensor may have 0 to 8 dimensions; reshape it first";
  if (ndim > 0 && shape == nullptr) return "the tensor has dimensions but no shape";

  view = {.data = data, .dtype = dtype, .ndim = ndim};
  int64_t inner_elements = 1;
  for (int d = ndim - 1; d >= 0; --d) {
    if (shape[d] < 0) return "the tensor has a negative size";
    if (!product_within_limit(inner_elements, shape[d]))
      return "the tensor's shape is larger than any memory";
    view.shape[d] = shape[d];
    // The stride of a dimension with one index is never used, and producers leave anything there.
    view.strides[d] = strides != nullptr && shape[d] > 1 ? strides[d] : inner_elements;
    if (!product_within_limit(view.strides[d], shape[d])) return "the tensor's strides reach past any memory";
    if (shape[d] > 0) inner_elements *= shape[d];
  }
  if (data == nullptr && view.elements() > 0) return "the tensor has elements but a null data pointer";
  return nullptr;
}

}  // namespace cutap::kernels
