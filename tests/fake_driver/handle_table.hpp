#pragma once

#include <memory>
#include <unordered_map>
#include <utility>

#include "fake_driver/core.hpp"

namespace memlane::testing::fake {

/// The live objects of one type. As in the real driver, the handle that was given up last is the
/// next to be handed out.
template <typename Handle, typename Object>
class HandleTable {
 public:
  Handle add(std::shared_ptr<Object> object) {
    if (unused_.empty()) unused_.push_back(reinterpret_cast<Handle>(last_ += kStep));
    const Handle handle = unused_.back();
    unused_.pop_back();
    live_.emplace(handle, std::move(object));
    return handle;
  }

  [[nodiscard]] std::shared_ptr<Object> at(Handle handle) const {
    const auto found = live_.find(handle);
    if (found == live_.end()) refuse_misuse("use of a dead handle", CUDA_ERROR_INVALID_HANDLE);
    return found->second;
  }

  std::shared_ptr<Object> remove(Handle handle) {
    std::shared_ptr<Object> object = at(handle);
    live_.erase(handle);
    unused_.push_back(handle);
    return object;
  }

  [[nodiscard]] std::size_t size() const { return live_.size(); }

 private:
  static constexpr std::uintptr_t kStep = 16;

  std::unordered_map<Handle, std::shared_ptr<Object>> live_;
  std::vector<Handle> unused_;
  std::uintptr_t last_ = 0x1000;  // Clear of the default streams' handles.
};

}  // namespace memlane::testing::fake
