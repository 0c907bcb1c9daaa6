#pragma once

#include <cstddef>
#include <string>

#include "record/format.h"

namespace cutap::record {

// The memory behind one record: a locked, mapped file, or private memory.
class Storage {
 public:
  // Private memory.
  explicit Storage(const Header& header);
  // A new file in `folder`. On failure it is private memory, and problem() gives the cause.
  Storage(const Header& header, const std::string& folder);
  ~Storage();
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  std::byte* data() const { return data_; }
  const std::string& path() const { return path_; }
  const std::string& problem() const { return problem_; }

 private:
  int map_file(const Header& header, const std::string& folder);
  void map_private(const Header& header);

  std::byte* data_ = nullptr;
  std::string path_;
  std::string problem_;
};

}  // namespace cutap::record
