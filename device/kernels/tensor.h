// How a tensor is described to the buffer, the kernels and the dump writer. Compiled by nvcc too.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "device/kernels/portable.h"

// X(name as PyTorch spells it, storage type, DLPack type code, name in a safetensors file)
#define CUTAP_DTYPES(X)                          \
  X(float64, double, 2, "F64")                   \
  X(float32, float, 2, "F32")                    \
  X(float16, uint16_t, 2, "F16")                 \
  X(bfloat16, uint16_t, 4, "BF16")               \
  X(float8_e4m3fn, uint8_t, 10, "F8_E4M3")       \
  X(float8_e4m3fnuz, uint8_t, 11, "F8_E4M3FNUZ") \
  X(float8_e5m2, uint8_t, 12, "F8_E5M2")         \
  X(float8_e5m2fnuz, uint8_t, 13, "F8_E5M2FNUZ") \
  X(float8_e8m0fnu, uint8_t, 14, "F8_E8M0")      \
  X(int8, int8_t, 0, "I8")                       \
  X(int16, int16_t, 0, "I16")                    \
  X(int32, int32_t, 0, "I32")                    \
  X(int64, int64_t, 0, "I64")                    \
  X(uint8, uint8_t, 1, "U8")                     \
  X(uint16, uint16_t, 1, "U16")                  \
  X(uint32, uint32_t, 1, "U32")                  \
  X(uint64, uint64_t, 1, "U64")                  \
  X(boolean, uint8_t, 6, "BOOL")

namespace cutap::kernels {

enum class DType : uint8_t {
#define CUTAP_DTYPE(name, storage, code, file_name) name,
  CUTAP_DTYPES(CUTAP_DTYPE)
#undef CUTAP_DTYPE
};

CUTAP_HOST_DEVICE constexpr size_t element_bytes(DType dtype) {
  switch (dtype) {
#define CUTAP_DTYPE(name, storage, code, file_name) \
  case DType::name:                                 \
    return sizeof(storage);
    CUTAP_DTYPES(CUTAP_DTYPE)
#undef CUTAP_DTYPE
  }
  return 0;
}

// "bfloat16", "bool".
const char* dtype_name(DType dtype);

// The `code` of a DLDataType; its `bits` are 8 * element_bytes() and its `lanes` 1.
uint8_t dlpack_code(DType dtype);

// Empty for what we do not read: complex, vector and sub-byte types.
std::optional<DType> dtype_from_dlpack(uint8_t code, uint8_t bits, uint16_t lanes = 1);

inline constexpr int max_dimensions = 8;

// A tensor in host or device memory, which the view does not own. With no dimension it is one element.
struct TensorView {
  const void* data = nullptr;  // The element at index 0, so DLPack's byte_offset is already added.
  DType dtype = DType::float32;
  int32_t ndim = 0;
  int64_t shape[max_dimensions] = {};
  int64_t strides[max_dimensions] = {};  // In elements. May be zero or negative.

  uint64_t elements() const;
  uint64_t bytes() const { return elements() * element_bytes(dtype); }  // Once gathered.
  bool contiguous() const;  // Row-major with no gap, so that a plain copy of bytes() gathers it.
};

// Checks a description that came from the user and fills `view`. Null `strides` mean row-major.
// Returns null, or a static sentence that says what is wrong. Every other function in this folder
// takes only views that passed.
const char* describe(const void* data, DType dtype, int32_t ndim, const int64_t* shape,
                     const int64_t* strides, TensorView& view);

}  // namespace cutap::kernels
