// Finds and loads libcupti.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace cutap::device::cupti {

/// A loaded libcupti, or the reason for having none. It is never unloaded.
struct Library {
  enum class Status { ok, missing, unsupported };

  Status status = Status::missing;
  void* handle = nullptr;
  std::string path;
  std::string source;         ///< Where it was found, in a user's words.
  std::uint32_t version = 0;  ///< As cuptiGetVersion gives it.
  std::string problem;        ///< The cause, unless the status is `ok`.
  std::string remedy;
};

/// Takes the copy that is already loaded, else `setting` (CUTAP_CUPTI_LIBRARY) if it is not empty, else the
/// application's wheel, else the loader's, else the toolkit's. A process holds one library per soname, so any
/// other order could put an older one in the place of PyTorch's.
///
/// Call it only after cuInit has succeeded: CUPTI 13.2 crashes without a working driver.
Library load_library(std::string_view setting);

/// The CUDA release of a CUPTI version, as "12.8" or "13.0".
std::string release_name(std::uint32_t version);

/// The path of a libcupti that is in this process, or nothing. Loads none.
std::string loaded_library_path();

}  // namespace cutap::device::cupti
