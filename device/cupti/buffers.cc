#include "device/cupti/buffers.h"

#include <algorithm>
#include <cstdlib>
#include <new>

namespace cutap::device::cupti {

std::span<std::uint8_t> Buffers::lend(std::uint64_t now_ns) noexcept {
  auto* buffer = static_cast<std::uint8_t*>(std::malloc(buffer_bytes_));
  if (buffer == nullptr) return {};
  try {
    const std::lock_guard lock(mutex_);
    if (loans_.size() < budget_ / buffer_bytes_) {
      loans_.push_back({buffer, now_ns});
      return {buffer, buffer_bytes_};
    }
  } catch (const std::bad_alloc&) {
    // Refused like a buffer over the budget: CUPTI counts the records that it then drops.
  }
  std::free(buffer);
  return {};
}

bool Buffers::take_back(const std::uint8_t* buffer) noexcept {
  const std::lock_guard lock(mutex_);
  return std::erase_if(loans_, [&](const Loan& loan) { return loan.buffer == buffer; }) != 0;
}

std::optional<std::uint64_t> Buffers::oldest_loan_ns() noexcept {
  const std::lock_guard lock(mutex_);
  if (loans_.empty()) return std::nullopt;
  return loans_.front().since_ns;
}

}  // namespace cutap::device::cupti
