#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace cutap {

// The calling thread's return addresses, innermost first.
struct Stack {
  static constexpr size_t kMaxFrames = 32;

  // Leaves out the frames of the shared library that holds this code. Allocates nothing.
  static Stack here();

  // Equal for two calls from the same place by the same path.
  uint64_t hash() const;

  std::array<uintptr_t, kMaxFrames> frames{};
  size_t size = 0;
};

// One "function (file+0xoffset)" per frame, or "file+0xoffset" where the file has no symbol for it.
// Reads symbol tables from disk, which takes milliseconds: call it once per distinct stack.
std::vector<std::string> symbolise(const Stack& stack);

// As many of symbolise()'s frames as fit, one a line, with long function names cut short.
std::string symbolised_lines(const Stack& stack, size_t max_bytes);

// A C++ symbol as its source spells it, less the return type and parameters. Any other name is unchanged.
std::string readable_symbol(const char* symbol);

}  // namespace cutap
