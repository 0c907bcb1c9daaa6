// Turns a buffer of CUPTI's activity records into Work.
#pragma once

#include <cupti_activity.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "device/cupti/work.h"

namespace cutap::device::cupti {

/// Reads only the fields that keep their offsets from CUPTI 12.1 to 13.x, and lets the library that wrote the
/// buffer step from record to record, since their sizes change.
class Decoder {
 public:
  using NextRecord = decltype(&cuptiActivityGetNextRecord);

  /// `version` is what cuptiGetVersion gave.
  Decoder(NextRecord next_record, std::uint32_t version, std::span<std::uint8_t> buffer)
      : next_record_(next_record), version_(version), buffer_(buffer) {}

  /// Fills the front of `out` with the next records and returns that part, which is empty at the end.
  std::span<Work> read(std::span<Work> out);

  /// Records of our kinds that made no sense. One that hides the rest of the buffer counts once.
  std::uint64_t unreadable() const { return unreadable_; }

 private:
  bool decode(Work& work);

  NextRecord next_record_;
  std::uint32_t version_;
  std::span<std::uint8_t> buffer_;
  CUpti_Activity* record_ = nullptr;
  bool ended_ = false;
  std::uint64_t unreadable_ = 0;
};

}  // namespace cutap::device::cupti
