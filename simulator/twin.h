// A twin is a host function that stands in for the kernel of the same name. A kernel with no twin does
// nothing.
//
//   void scale(Launch& launch, CUdeviceptr values, uint64_t count, float factor) {
//     for (float& value : launch.memory<float>(values, count)) value *= factor;
//   }
//   CUSIM_TWIN(my_scale, scale);
//
// The parameters after `launch` declare the kernel's own: the same order, size and alignment. A twin runs
// once for the whole grid, with the simulator locked, so it must not call CUDA.
#pragma once

#include <cuda.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#define CUSIM_TWIN(kernel_name, ...) \
  const bool kernel_name##_has_twin = ::cutap::simulator::add_twin<__VA_ARGS__>(#kernel_name)

namespace cutap::simulator {

struct Dim3 {
  unsigned x = 1, y = 1, z = 1;
};

class Launch {
 public:
  Dim3 grid, block;
  unsigned shared_bytes = 0;
  // How long the kernel occupies its stream on the simulated clock. A twin may change it.
  uint64_t duration_ns = 2000;

  // `count` objects at a device address, all within one allocation that the device can reach. Otherwise, or
  // if the address is not aligned for T, the kernel ends here and its context gets the sticky error that a
  // GPU would give.
  template <class T>
  std::span<T> memory(CUdeviceptr address, size_t count) {
    return {static_cast<T*>(reach(address, count * sizeof(T), alignof(T))), count};
  }

 protected:
  ~Launch() = default;

 private:
  virtual void* reach(CUdeviceptr address, size_t bytes, size_t alignment) = 0;
};

// Where one parameter lies in a kernel's packed parameter buffer.
struct Parameter {
  size_t offset = 0, size = 0;
  bool operator==(const Parameter&) const = default;
};

struct Twin {
  std::vector<Parameter> parameters;
  void (*run)(Launch& launch, const std::byte* packed) = nullptr;
};

bool add_twin(const char* kernel_name, Twin twin);
const Twin* find_twin(const char* kernel_name);

template <class Function>
struct TwinSignature;

template <class... Arguments>
struct TwinSignature<void (*)(Launch&, Arguments...)> {
  static constexpr std::array<Parameter, sizeof...(Arguments)> layout() {
    [[maybe_unused]] size_t end = 0;
    [[maybe_unused]] const auto place = [&end](size_t size, size_t alignment) {
      end = (end + alignment - 1) / alignment * alignment + size;
      return Parameter{end - size, size};
    };
    return {place(sizeof(Arguments), alignof(Arguments))...};
  }

  template <class T>
  static T read(const std::byte* source) {
    static_assert(std::is_trivially_copyable_v<T>, "a kernel takes its parameters by value");
    T value;
    std::memcpy(&value, source, sizeof value);
    return value;
  }

  template <auto function>
  static void run(Launch& launch, [[maybe_unused]] const std::byte* packed) {
    [&]<size_t... index>(std::index_sequence<index...>) {
      function(launch, read<Arguments>(packed + layout()[index].offset)...);
    }
    (std::index_sequence_for<Arguments...>{});
  }
};

template <auto function>
bool add_twin(const char* kernel_name) {
  using Signature = TwinSignature<decltype(function)>;
  constexpr auto layout = Signature::layout();
  return add_twin(kernel_name, Twin{{layout.begin(), layout.end()}, Signature::template run<function>});
}

}  // namespace cutap::simulator
