#pragma once

#include <cstddef>
#include <string_view>
#include <unordered_map>

#include "record/format.h"

namespace cutap::record {

// Lays sections out in a record's memory as they are first used, and appends to them. The caller locks.
class SectionWriter {
 public:
  explicit SectionWriter(std::byte* memory);

  Header& header() const { return *reinterpret_cast<Header*>(memory_); }
  std::byte* start_of(const Section& section) const { return memory_ + section.offset; }

  // Null if the record has no room for it.
  Section* section(const TableSpec& table, size_t row_bytes);

  // Copies `count` rows (zeroes for null) and then publishes them. Gives null, and counts an overflow, if
  // fewer than `spare` rows would be left.
  void* append(const TableSpec& table, size_t row_bytes, const void* rows, size_t count, size_t spare = 0);

  template <class Row>
  Row* append(const Row* rows, size_t count = 1, size_t spare = 0) {
    return static_cast<Row*>(append(Row::kTable, sizeof(Row), rows, count, spare));
  }

  template <class Row>
  Row* first() {
    return reinterpret_cast<Row*>(start_of(*section(Row::kTable, sizeof(Row))));
  }

  // `text` is valid. Users' texts leave room for our own, so that no flood of names can keep a metric out.
  enum class Author { user, cutap };
  StringId intern(std::string_view text, Author author);

 private:
  std::byte* memory_;
  size_t end_ = sizeof(Header);
  std::unordered_map<std::string_view, StringId> strings_;
  StringId overflow_text_ = StringId::none;
};

}  // namespace cutap::record
