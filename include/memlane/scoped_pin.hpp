// Pins the caller's own memory for a while.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include <memlane/device.hpp>
#include <memlane/export.hpp>

namespace memlane {

/// While this lives, every GPU copies the range as pinned memory. It pays off for memory that is
/// copied many times. The memory must outlive it, and it must outlive the copies; destroying it
/// waits for all work on the GPU.
class MEMLANE_API ScopedPin {
 public:
  ScopedPin() noexcept = default;
  /// Does nothing for the CPU, for no bytes, and for a range that is all pinned already. Throws
  /// `std::invalid_argument` for a null pointer, a GPU's memory or a range that is partly pinned.
  ScopedPin(const void* pointer, std::size_t bytes, const Device& device = Device::best());

  ScopedPin(ScopedPin&& other) noexcept { *this = std::move(other); }
  ScopedPin& operator=(ScopedPin&& other) noexcept {
    const void* pointer = std::exchange(other.pointer_, nullptr);
    std::shared_ptr<const void> never_paused = std::move(other.never_paused_);
    reset();
    pointer_ = pointer;
    never_paused_ = std::move(never_paused);
    device_ = other.device_;
    return *this;
  }
  ~ScopedPin() { reset(); }

  /// Whether this holds a pin of its own.
  explicit operator bool() const noexcept { return pointer_ != nullptr; }
  /// Unpins now.
  void reset() noexcept;

 private:
  const void* pointer_ = nullptr;
  Device device_ = Device::cpu();
  std::shared_ptr<const void> never_paused_;  // The driver would go on using the old pages.
};

}  // namespace memlane
