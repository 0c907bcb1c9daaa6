#include "collectors/activations/extents.h"

#include <algorithm>

namespace cutap::activations {

Extents::Extents(uint64_t capacity, size_t most_blocks) : capacity_(round_up(capacity)) {
  gaps_.reserve(most_blocks + 1);
  if (capacity_ != 0) gaps_.push_back({0, capacity_});
}

std::optional<Block> Extents::take(uint64_t bytes) {
  if (bytes == 0) return Block{};
  if (bytes > capacity_) return std::nullopt;
  bytes = round_up(bytes);
  const auto gap = std::find_if(gaps_.begin(), gaps_.end(), [&](const Block& b) { return b.bytes >= bytes; });
  if (gap == gaps_.end()) return std::nullopt;
  return cut_front(gap, bytes);
}

std::optional<Block> Extents::take_growable(uint64_t bytes, bool leave_room) {
  if (bytes == 0) return Block{};
  auto gap = std::max_element(gaps_.begin(), gaps_.end(),
                              [](const Block& a, const Block& b) { return a.bytes < b.bytes; });
  if (gap == gaps_.end() || gap->bytes < bytes) return std::nullopt;
  bytes = round_up(bytes);
  const uint64_t skipped = leave_room ? (gap->bytes - bytes) / 2 / granule * granule : 0;
  if (skipped != 0) {
    const Block rest = {gap->offset + skipped, gap->bytes - skipped};
    gap->bytes = skipped;
    gap = gaps_.insert(gap + 1, rest);
  }
  return cut_front(gap, bytes);
}

bool Extents::grow(Block& block, uint64_t more) {
  if (more == 0) return true;
  const uint64_t end = block.offset + block.bytes;
  const auto gap = first_gap_from(end);
  if (gap == gaps_.end() || gap->offset != end || gap->bytes < more) return false;
  block.bytes += cut_front(gap, round_up(more)).bytes;
  return true;
}

void Extents::give(Block block) {
  if (block.bytes == 0) return;
  used_ -= block.bytes;
  const auto after = first_gap_from(block.offset);
  const bool joins_after = after != gaps_.end() && after->offset == block.offset + block.bytes;
  const bool joins_before = after != gaps_.begin() && after[-1].offset + after[-1].bytes == block.offset;
  if (joins_before) {
    after[-1].bytes += block.bytes + (joins_after ? after->bytes : 0);
    if (joins_after) gaps_.erase(after);
  } else if (joins_after) {
    *after = {block.offset, block.bytes + after->bytes};
  } else {
    gaps_.insert(after, block);
  }
}

Extents::Gap Extents::first_gap_from(uint64_t offset) {
  return std::partition_point(gaps_.begin(), gaps_.end(), [&](const Block& b) { return b.offset < offset; });
}

Block Extents::cut_front(Gap gap, uint64_t bytes) {
  const Block block = {gap->offset, bytes};
  *gap = {gap->offset + bytes, gap->bytes - bytes};
  if (gap->bytes == 0) gaps_.erase(gap);
  used_ += bytes;
  return block;
}

}  // namespace cutap::activations
