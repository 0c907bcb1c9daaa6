// The memory that CUPTI writes its records into.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

namespace cutap::device::cupti {

/// Thread-safe. Buffers come straight from malloc: one that outlasts a hand-over goes to the next tool's
/// callback, which may free it.
class Buffers {
 public:
  /// `budget` bounds the bytes lent at one time.
  Buffers(std::size_t buffer_bytes, std::size_t budget) : buffer_bytes_(buffer_bytes), budget_(budget) {}

  /// Empty when the budget or the memory is used up.
  std::span<std::uint8_t> lend(std::uint64_t now_ns) noexcept;
  /// False for a buffer that we did not lend. Otherwise it is the caller's to free.
  bool take_back(const std::uint8_t* buffer) noexcept;
  /// When the oldest buffer that is still out was lent. Nothing in it was queued earlier.
  std::optional<std::uint64_t> oldest_loan_ns() noexcept;

 private:
  struct Loan {
    const std::uint8_t* buffer;
    std::uint64_t since_ns;
  };

  const std::size_t buffer_bytes_;
  const std::size_t budget_;
  std::mutex mutex_;
  std::vector<Loan> loans_;  // Oldest first.
};

}  // namespace cutap::device::cupti
