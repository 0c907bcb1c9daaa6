#include "record/sections.h"

#include <algorithm>
#include <cstring>
#include <string>

namespace cutap::record {

SectionWriter::SectionWriter(std::byte* memory) : memory_(memory) {
  intern("", Author::cutap);
  overflow_text_ = intern("(overflow)", Author::cutap);
  section(MetricRow::kTable, sizeof(MetricRow));
  section(SeriesRow::kTable, sizeof(SeriesRow));
  section(Cell::kTable, sizeof(Cell));
}

Section* SectionWriter::section(const TableSpec& table, size_t row_bytes) {
  const uint32_t count = header().section_count;
  for (uint32_t i = 0; i < count; ++i) {
    if (std::strcmp(header().sections[i].name, table.name) == 0) return &header().sections[i];
  }
  if (count == kMaxSections) return nullptr;
  Section& added = header().sections[count];
  std::string_view(table.name).copy(added.name, sizeof added.name - 1);
  added.offset = static_cast<uint32_t>(end_);
  added.row_bytes = static_cast<uint32_t>(row_bytes);
  added.capacity = static_cast<uint32_t>(std::min<size_t>(table.capacity, (kRecordBytes - end_) / row_bytes));
  end_ = (end_ + added.capacity * row_bytes + 63) / 64 * 64;
  std::atomic_ref(header().section_count).store(count + 1, std::memory_order_release);
  return &added;
}

void* SectionWriter::append(const TableSpec& table, size_t row_bytes, const void* rows, size_t count,
                            size_t spare) {
  Section* target = section(table, row_bytes);
  if (target == nullptr) return nullptr;
  if (target->used + count + spare > target->capacity) {
    add(target->overflow, 1);
    return nullptr;
  }
  std::byte* place = start_of(*target) + target->used * row_bytes;
  if (rows != nullptr) std::memcpy(place, rows, count * row_bytes);
  // A reader takes `used` from the header first, and only then the rows below it.
  std::atomic_ref(target->used).store(target->used + count, std::memory_order_release);
  return place;
}

StringId SectionWriter::intern(std::string_view text, Author author) {
  if (const auto known = strings_.find(text); known != strings_.end()) return known->second;
  constexpr size_t kBytesForOurTexts = 40 << 10;
  const std::string terminated(text);
  const auto* stored =
      static_cast<const char*>(append(StringByte::kTable, 1, terminated.c_str(), text.size() + 1,
                                      author == Author::user ? kBytesForOurTexts : 0));
  if (stored == nullptr) return overflow_text_;
  const auto id = static_cast<StringId>(stored - &first<StringByte>()->value);
  strings_.emplace(std::string_view(stored, text.size()), id);
  return id;
}

}  // namespace cutap::record
