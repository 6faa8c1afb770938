#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <utility>

#include <memlane/detail/parking.hpp>

#include "integrations/allocator_state.hpp"

namespace memlane::detail::framework {

/// A buffer that moves between the device and the host. A move fills a second block, and then gives
/// the buffer that one. It is not thread-safe.
class ParkedBlock {
 public:
  ParkedBlock(Allocator::State& allocator, const BlockInfo& block,
              std::unique_ptr<MovableBuffer> buffer) noexcept
      : allocator_(allocator), buffer_(std::move(buffer)), block_(block) {}
  ~ParkedBlock() { cancel_move(); }
  ParkedBlock(const ParkedBlock&) = delete;
  ParkedBlock& operator=(const ParkedBlock&) = delete;

  [[nodiscard]] std::size_t bytes() const noexcept { return block_.requested; }
  [[nodiscard]] bool is_gone() const noexcept { return buffer_->is_gone(); }
  [[nodiscard]] bool is_on_host() const noexcept { return is_on_host_; }
  [[nodiscard]] bool is_moving() const noexcept { return next_ != nullptr; }

  /// Queues the copy on `copier`. No work is pending on the buffer. False if the other side has no
  /// room as things stand.
  [[nodiscard]] bool start_move(const Stream& copier);
  /// Both wait for the copy.
  void finish_move();
  void cancel_move() noexcept;

 private:
  Allocator::State& allocator_;
  const std::unique_ptr<MovableBuffer> buffer_;
  BlockInfo block_;
  Origin origin_;
  bool is_on_host_ = false;
  void* next_ = nullptr;  // The second block.
  std::optional<Event> arrival_;
};

}  // namespace memlane::detail::framework
