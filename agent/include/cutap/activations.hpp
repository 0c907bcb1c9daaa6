// Activations in C++: scope objects over cutap/activations.h, which has the contracts. Mistakes throw
// cutap::Error. A drop is no mistake, so it is returned.
#pragma once

#include <cutap/activations.h>

#include <chrono>
#include <cutap/core.hpp>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <utility>

namespace cutap {

inline constexpr cutap_dtype float64 = {CUTAP_FLOAT, 64, 1};
inline constexpr cutap_dtype float32 = {CUTAP_FLOAT, 32, 1};
inline constexpr cutap_dtype float16 = {CUTAP_FLOAT, 16, 1};
inline constexpr cutap_dtype bfloat16 = {CUTAP_BFLOAT, 16, 1};

inline constexpr std::chrono::nanoseconds forever(CUTAP_FOREVER);

// Describes a tensor, and keeps the shape and strides that a cutap_tensor only points to.
class Tensor {
 public:
  // Strides are in elements; none means row-major.
  Tensor(const void* data, cutap_dtype dtype, std::initializer_list<int64_t> shape,
         std::initializer_list<int64_t> strides = {})
      : tensor_{data, CUTAP_CPU, 0, static_cast<int32_t>(shape.size()), dtype, nullptr, nullptr, 0},
        strided_(strides.size() != 0) {
    if (shape.size() > CUTAP_MAX_DIMENSIONS || (strided_ && strides.size() != shape.size())) {
      throw Error(CUTAP_INVALID_ARGUMENT,
                  "a tensor has 0 to 8 dimensions, and a stride for each or for none");
    }
    for (size_t i = 0; i < shape.size(); ++i) shape_[i] = shape.begin()[i];
    for (size_t i = 0; i < strides.size(); ++i) strides_[i] = strides.begin()[i];
  }

  // The same tensor, said to be in a device's memory: on(CUTAP_CUDA, 1).
  Tensor on(int32_t device_type, int32_t device_index = 0) const {
    Tensor moved = *this;
    moved.tensor_.device_type = device_type;
    moved.tensor_.device_index = device_index;
    return moved;
  }

  // Valid while this object is.
  operator cutap_tensor() const {  // NOLINT(google-explicit-constructor)
    cutap_tensor tensor = tensor_;
    tensor.shape = shape_;
    tensor.strides = strided_ ? strides_ : nullptr;
    return tensor;
  }

 private:
  cutap_tensor tensor_;
  int64_t shape_[CUTAP_MAX_DIMENSIONS] = {};
  int64_t strides_[CUTAP_MAX_DIMENSIONS] = {};
  bool strided_;
};

// What became of a capture. After `dropped`, cutap_last_error() names the reason.
enum class Captured { queued, in_graph, no_packet, dropped };

namespace detail {

inline Captured captured(cutap_outcome outcome) {
  if (outcome == CUTAP_CAPTURE_REFUSED) throw Error(CUTAP_INVALID_ARGUMENT, cutap_last_error());
  if (outcome == CUTAP_CAPTURE_DROPPED) return Captured::dropped;
  if (outcome == CUTAP_NO_PACKET) return Captured::no_packet;
  return outcome == CUTAP_IN_GRAPH ? Captured::in_graph : Captured::queued;
}

}  // namespace detail

// A tensor that has reached the host. It keeps its buffer alive, and is recycled when destroyed.
class Packet {
 public:
  Packet(Packet&&) noexcept = default;
  Packet& operator=(Packet other) noexcept {
    std::swap(buffer_, other.buffer_);
    std::swap(packet_, other.packet_);
    return *this;
  }
  ~Packet() {
    if (buffer_) cutap_buffer_recycle(buffer_.get(), packet_.id);
  }

  // packet->tap_name, packet->step, packet->shape and the rest.
  const cutap_packet* operator->() const { return &packet_; }
  template <class Element>
  const Element* data() const {
    return static_cast<const Element*>(packet_.data);
  }

 private:
  friend class ActivationBuffer;
  Packet(std::shared_ptr<cutap_buffer> buffer, const cutap_packet& packet)
      : buffer_(std::move(buffer)), packet_(packet) {}

  std::shared_ptr<cutap_buffer> buffer_;
  cutap_packet packet_;
};

// Copies share one buffer, which is destroyed with the last of them and of its packets.
class ActivationBuffer {
 public:
  // Sets the `size` and `device` of the options itself.
  explicit ActivationBuffer(const std::string& device, cutap_buffer_options options = {}) {
    options.size = sizeof options;
    options.device = device.c_str();
    cutap_buffer* made = nullptr;
    check(cutap_buffer_create(&options, &made));
    buffer_.reset(made, cutap_buffer_destroy);
  }

  Captured capture(const cutap_tensor& tensor, cutap_stream stream = nullptr, uint64_t meta = 0,
                   cutap_tap tap = 0) const {
    return detail::captured(cutap_buffer_capture(get(), &tensor, stream, tap, meta));
  }

  // The oldest packet. take() waits for one to be captured, until the buffer is closed; drain() only waits
  // for one that is queued already.
  std::optional<Packet> take(std::chrono::nanoseconds timeout = forever) const {
    return next(cutap_buffer_take, timeout);
  }
  std::optional<Packet> drain(std::chrono::nanoseconds timeout = forever) const {
    return next(cutap_buffer_drain, timeout);
  }

  cutap_buffer_counts counts() const {
    cutap_buffer_counts counts = {};
    counts.size = sizeof counts;
    check(cutap_buffer_get_counts(get(), &counts));
    return counts;
  }

  void close() const { cutap_buffer_close(get()); }
  cutap_buffer* get() const { return buffer_.get(); }

 private:
  std::optional<Packet> next(decltype(cutap_buffer_take)* from, std::chrono::nanoseconds timeout) const {
    cutap_packet packet = {};
    packet.size = sizeof packet;
    const int64_t ns = timeout.count() > 0 ? timeout.count() : 0;
    if (detail::captured(from(get(), ns, &packet)) != Captured::queued) return std::nullopt;
    return Packet(buffer_, packet);
  }

  std::shared_ptr<cutap_buffer> buffer_;
};

// A named place in the model. It lasts as long as the process.
class Tap {
 public:
  // Sets the `size` of the options itself.
  explicit Tap(const std::string& name, cutap_tap_options options = {}) {
    options.size = sizeof options;
    check(cutap_tap_create(name.c_str(), &options, &tap_));
  }

  Captured observe(const cutap_tensor& tensor, cutap_stream stream = nullptr) const {
    return detail::captured(cutap_tap_observe(tap_, &tensor, stream));
  }

  cutap_tap_health health() const {
    cutap_tap_health health = {};
    health.size = sizeof health;
    check(cutap_tap_get_health(tap_, &health));
    return health;
  }

  cutap_tap get() const { return tap_; }

 private:
  cutap_tap tap_ = 0;
};

// Returns whether everything that taps have enqueued is in the metrics and the dump folder.
inline bool flush_taps(std::chrono::nanoseconds timeout = forever) {
  const cutap_status status = cutap_taps_flush(timeout.count());
  if (status != CUTAP_TIMEOUT) check(status);
  return status == CUTAP_OK;
}

}  // namespace cutap
