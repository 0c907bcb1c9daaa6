#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace cutap::activations {

struct Block {
  uint64_t offset = 0;
  uint64_t bytes = 0;
};

// Keeps the free parts of a slab. Blocks may come back in any order. Not thread-safe.
class Extents {
 public:
  static constexpr uint64_t granule = 128;
  static constexpr uint64_t round_up(uint64_t bytes) { return (bytes + granule - 1) / granule * granule; }

  Extents() = default;
  // Allocates nothing more while at most `most_blocks` are out.
  Extents(uint64_t capacity, size_t most_blocks);

  // The lowest block that fits, so that a consumer which keeps up reuses memory that is still in cache. An
  // empty block always fits.
  std::optional<Block> take(uint64_t bytes);

  // A block with as much room behind it as can be had. `leave_room` puts it in the middle of that gap, for
  // when the block before the gap is growing too.
  std::optional<Block> take_growable(uint64_t bytes, bool leave_room);
  bool grow(Block& block, uint64_t more);

  void give(Block block);

  uint64_t capacity() const { return capacity_; }
  uint64_t used() const { return used_; }

 private:
  using Gap = std::vector<Block>::iterator;
  Gap first_gap_from(uint64_t offset);
  Block cut_front(Gap gap, uint64_t bytes);

  std::vector<Block> gaps_;  // In order, and never adjacent.
  uint64_t capacity_ = 0;
  uint64_t used_ = 0;
};

}  // namespace cutap::activations
