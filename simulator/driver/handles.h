#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <unordered_map>
#include <vector>

#include "simulator/driver/refusal.h"

namespace cutap::simulator {

// The handles of one type. The one destroyed last is the next to be given out, as a real driver's allocator
// does.
template <class Handle, class Object>
class Handles {
 public:
  Handles(const char* complaint, CUresult invalid) : complaint_(complaint), invalid_(invalid) {}

  // Sets the object's `handle`.
  Handle add(std::shared_ptr<Object> object) {
    if (free_.empty()) free_.push_back(reinterpret_cast<Handle>(&cells_.emplace_back()));
    const Handle handle = free_.back();
    free_.pop_back();
    object->handle = handle;
    live_[handle] = std::move(object);
    return handle;
  }

  std::shared_ptr<Object> find(Handle handle) const {
    const auto found = live_.find(handle);
    return found == live_.end() ? nullptr : found->second;
  }

  std::shared_ptr<Object> get(Handle handle) const {
    auto object = find(handle);
    require(object != nullptr, complaint_, invalid_);
    return object;
  }

  void remove(Handle handle) {
    if (live_.erase(handle) != 0) free_.push_back(handle);
  }

  template <class Predicate>
  std::vector<std::shared_ptr<Object>> select(Predicate wanted) const {
    std::vector<std::shared_ptr<Object>> selected;
    for (const auto& [handle, object] : live_) {
      if (wanted(*object)) selected.push_back(object);
    }
    return selected;
  }

 private:
  const char* complaint_;
  CUresult invalid_;
  std::deque<uint64_t> cells_;  // only their addresses matter
  std::vector<Handle> free_;
  std::unordered_map<Handle, std::shared_ptr<Object>> live_;
};

}  // namespace cutap::simulator
