// Tensors that are hard for the kernels, and what must come of them. The expected values share no code with
// the kernels: elements are decoded from each format's definition and summed in long double.
#pragma once

#include <cmath>
#include <cstdio>
#include <cstring>
#include <random>
#include <string>
#include <vector>

#include "device/kernels/statistics.h"

namespace reference {

using cutap::kernels::DType;
using cutap::kernels::Statistics;
using cutap::kernels::TensorView;
using Bytes = std::vector<unsigned char>;

struct Format {
  DType dtype;
  size_t size;
  enum Kind {
    ieee,
    nan_is_all_ones,
    nan_is_minus_zero,
    exponent_only,
    signed_integer,
    unsigned_integer,
    boolean
  };
  Kind kind;
  int mantissa_bits = 0, bias = 0;
};

inline constexpr Format formats[] = {
    {DType::float64, 8, Format::ieee, 52, 1023},
    {DType::float32, 4, Format::ieee, 23, 127},
    {DType::float16, 2, Format::ieee, 10, 15},
    {DType::bfloat16, 2, Format::ieee, 7, 127},
    {DType::float8_e5m2, 1, Format::ieee, 2, 15},
    {DType::float8_e4m3fn, 1, Format::nan_is_all_ones, 3, 7},
    {DType::float8_e4m3fnuz, 1, Format::nan_is_minus_zero, 3, 8},
    {DType::float8_e5m2fnuz, 1, Format::nan_is_minus_zero, 2, 16},
    {DType::float8_e8m0fnu, 1, Format::exponent_only, 0, 127},
    {DType::int8, 1, Format::signed_integer},
    {DType::int16, 2, Format::signed_integer},
    {DType::int32, 4, Format::signed_integer},
    {DType::int64, 8, Format::signed_integer},
    {DType::uint8, 1, Format::unsigned_integer},
    {DType::uint16, 2, Format::unsigned_integer},
    {DType::uint32, 4, Format::unsigned_integer},
    {DType::uint64, 8, Format::unsigned_integer},
    {DType::boolean, 1, Format::boolean},
};

inline double value_of(const Format& format, const unsigned char* element) {
  uint64_t bits = 0;
  std::memcpy(&bits, element, format.size);
  const uint64_t sign = uint64_t{1} << (format.size * 8 - 1);
  const bool negative = (bits & sign) != 0;
  if (format.kind == Format::boolean) return bits != 0 ? 1 : 0;
  if (format.kind == Format::unsigned_integer) return static_cast<double>(bits);
  if (format.kind == Format::signed_integer) {
    return negative ? -static_cast<double>(sign - (bits - sign)) : static_cast<double>(bits);
  }
  if (format.kind == Format::exponent_only)
    return bits == 255 ? NAN : std::ldexp(1.0, static_cast<int>(bits) - 127);
  if (format.kind == Format::nan_is_minus_zero && bits == sign) return NAN;
  if (format.kind == Format::nan_is_all_ones && (bits & ~sign) == sign - 1) return NAN;

  const uint64_t one = uint64_t{1} << format.mantissa_bits, mantissa = bits % one,
                 exponent = (bits & ~sign) / one;
  if (format.kind == Format::ieee && exponent == (sign - 1) / one) {
    return mantissa != 0 ? NAN : negative ? -INFINITY : INFINITY;
  }
  const int power = static_cast<int>(exponent == 0 ? 1 : exponent) - format.bias - format.mantissa_bits;
  return std::ldexp(static_cast<double>(exponent == 0 ? mantissa : one + mantissa), power) *
         (negative ? -1 : 1);
}

enum class Values { ordinary, negative, with_one_all_ones, any_bits, largest, smallest, zeros };
inline constexpr Values all_values[] = {Values::ordinary, Values::negative, Values::with_one_all_ones,
                                        Values::any_bits, Values::largest,  Values::smallest,
                                        Values::zeros};

inline Bytes make_elements(const Format& format, Values values, size_t count, std::mt19937_64& random) {
  const uint64_t sign = uint64_t{1} << (format.size * 8 - 1), one = uint64_t{1} << format.mantissa_bits;
  const bool floating = format.bias != 0;
  const size_t odd_one = random() % (count + 1);
  Bytes bytes(count * format.size);
  for (size_t index = 0; index < count; ++index) {
    const uint64_t noise = random(), mantissa = noise % one;
    const uint64_t some_sign = format.kind == Format::exponent_only ? 0 : noise & sign;
    uint64_t bits = noise;
    if (values == Values::zeros) {
      bits = 0;
    } else if (values == Values::with_one_all_ones && index == odd_one) {
      bits = ~uint64_t{0};
    } else if (floating && values == Values::largest) {
      bits = some_sign | (((sign - 1) / one - 1) * one + mantissa);
    } else if (floating && values == Values::smallest) {
      bits = some_sign | mantissa | 1;
    } else if (floating && values != Values::any_bits) {
      bits = (values == Values::negative ? sign : some_sign) |
             ((format.bias - 3 + random() % 6) * one + mantissa);
    }
    std::memcpy(&bytes[index * format.size], &bits, format.size);
  }
  return bytes;
}

// A view, with no address yet, of `span` elements of memory.
struct Shape {
  std::vector<int64_t> sizes, strides;

  int64_t reach(int direction) const {
    int64_t total = 0;
    for (size_t d = 0; d < sizes.size(); ++d) {
      if (sizes[d] == 0) return 0;
      if (strides[d] * direction > 0) total += strides[d] * direction * (sizes[d] - 1);
    }
    return total;
  }
  size_t span() const { return static_cast<size_t>(reach(-1) + reach(1) + 1); }

  TensorView over(const void* memory, const Format& format) const {
    TensorView view;
    const void* data = static_cast<const char*>(memory) + reach(-1) * static_cast<int64_t>(format.size);
    const char* problem = cutap::kernels::describe(data, format.dtype, static_cast<int32_t>(sizes.size()),
                                                   sizes.data(), strides.data(), view);
    if (problem != nullptr) std::abort();
    return view;
  }
};

inline std::vector<Shape> usual_shapes() {
  return {{{}, {}},                        // 0-d
          {{3, 0}, {1, 1}},                // empty
          {{7}, {1}},                      // less than a vector
          {{1, 4096}, {4096, 1}},          // a decode step
          {{9001}, {1}},                   // several blocks, and a tail
          {{48, 32}, {1, 48}},             // transposed
          {{12, 64}, {192, 1}},            // one of q, k and v
          {{5, 301}, {304, 1}},            // padded logits
          {{5, 37}, {41, 1}},              // rows at every alignment
          {{200}, {-3}},                   // reversed, with gaps
          {{4, 50}, {0, 1}},               // broadcast
          {{2, 3, 4, 8}, {96, 8, 24, 1}},  // heads before tokens
          {{2, 2, 2, 2, 2, 2, 2, 2}, {2, -5, 11, 23, 47, -95, 191, 383}}};
}

inline Shape random_shape(std::mt19937_64& random) {
  Shape shape;
  int64_t stride = random() % 3 == 0 ? 2 : 1;
  for (uint64_t d = random() % 5; d > 0; --d) {
    const auto size = static_cast<int64_t>(1 + random() % (shape.sizes.empty() ? 70 : 5));
    const auto at = static_cast<std::ptrdiff_t>(random() % 3 == 0 ? random() % (shape.sizes.size() + 1) : 0);
    shape.sizes.insert(shape.sizes.begin() + at, size);
    shape.strides.insert(shape.strides.begin() + at, random() % 9 == 0   ? 0
                                                     : random() % 5 == 0 ? -stride
                                                                         : stride);
    stride = stride * size + static_cast<int64_t>(random() % 2 * (random() % 17));
  }
  return shape;
}

inline Bytes gathered(const TensorView& view, const Format& format) {
  int64_t count = 1;
  for (int d = 0; d < view.ndim; ++d) count *= view.shape[d];
  Bytes bytes(static_cast<size_t>(count) * format.size);
  for (int64_t index = 0; index < count; ++index) {
    int64_t offset = 0;
    for (int64_t d = view.ndim - 1, rest = index; d >= 0; rest /= view.shape[d--]) {
      offset += rest % view.shape[d] * view.strides[d];
    }
    std::memcpy(&bytes[static_cast<size_t>(index) * format.size],
                static_cast<const char*>(view.data) + offset * static_cast<int64_t>(format.size),
                format.size);
  }
  return bytes;
}

// Empty if `found` describes `elements`: counts and extremes exactly, mean and RMS to 1e-5 of the RMS.
inline std::string difference(const Statistics& found, const Format& format, const Bytes& elements) {
  uint64_t nans = 0, infinities = 0, finite = 0;
  long double sum = 0, squares = 0;
  double min = NAN, max = NAN;
  for (size_t at = 0; at < elements.size(); at += format.size) {
    const double value = value_of(format, &elements[at]);
    ++(std::isnan(value) ? nans : std::isinf(value) ? infinities : finite);
    if (!std::isfinite(value)) continue;
    sum += value;
    squares += static_cast<long double>(value) * value;
    min = std::fmin(min, value);
    max = std::fmax(max, value);
  }
  const auto mean = static_cast<double>(sum / finite), rms = static_cast<double>(std::sqrt(squares / finite));
  const auto near = [](double a, double b, double tolerance) {
    return std::isnan(b) ? std::isnan(a) : std::fabs(a - b) <= tolerance;
  };
  const double tolerance = rms * 1e-5 + 1e-322;
  if (found.elements == nans + infinities + finite && found.nans == nans && found.infinities == infinities &&
      near(found.min(), min, 0) && near(found.max(), max, 0) && near(found.mean(), mean, tolerance) &&
      near(found.rms(), rms, tolerance)) {
    return "";
  }
  char text[512];
  std::snprintf(text, sizeof text,
                "elements, NaNs, infinities, min, max, mean, RMS: found %lu %lu %lu %.9g %.9g %.9g %.9g, "
                "expected %lu %lu %lu %.9g %.9g %.9g %.9g",
                found.elements, found.nans, found.infinities, found.min(), found.max(), found.mean(),
                found.rms(), nans + infinities + finite, nans, infinities, min, max, mean, rms);
  return text;
}

inline std::string name_case(const TensorView& view, Values values) {
  std::string text = std::string(cutap::kernels::dtype_name(view.dtype)) + ", values " +
                     std::to_string(static_cast<int>(values)) +
                     ", address % 16 = " + std::to_string(reinterpret_cast<uintptr_t>(view.data) % 16) +
                     ", sizes:strides";
  for (int d = 0; d < view.ndim; ++d) {
    text += " " + std::to_string(view.shape[d]) + ":" + std::to_string(view.strides[d]);
  }
  return text;
}

}  // namespace reference
