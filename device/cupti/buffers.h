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
  struct Sizes {
    std::size_t smallest, largest;
    std::size_t budget;  ///< Of all buffers that are lent at one time.
  };

  explicit Buffers(Sizes sizes) : sizes_(sizes), next_bytes_(sizes.smallest) {}

  /// Empty when the budget or the memory is used up. While a device is never idle, CUPTI returns a buffer
  /// only once it is full, so their size follows the pace at which they are asked for.
  std::span<std::uint8_t> lend(std::uint64_t now_ns) noexcept;
  /// False for a buffer that we did not lend. Otherwise it is the caller's to free.
  bool take_back(const std::uint8_t* buffer) noexcept;
  /// When the oldest buffer that is still out was lent. Nothing in it was queued earlier.
  std::optional<std::uint64_t> oldest_loan_ns() noexcept;

 private:
  struct Loan {
    const std::uint8_t* buffer;
    std::size_t bytes;
    std::uint64_t since_ns;
  };

  const Sizes sizes_;
  std::mutex mutex_;
  std::size_t next_bytes_;
  std::size_t lent_bytes_ = 0;
  std::uint64_t last_loan_ns_ = 0;
  std::vector<Loan> loans_;  // Oldest first.
};

}  // namespace cutap::device::cupti
