// The memory that a buffer and its views share.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include <memlane/device_memory.hpp>
#include <memlane/growable_memory.hpp>

#include "transfer/request.hpp"
#include "transfer/task_log.hpp"

namespace memlane::detail {

/// A buffer and its views are distinct objects that threads may use at once, so the name and the
/// stream are read and changed under a lock.
class Storage {
 public:
  /// A block of a pool, freed on the stream, and after its tasks, when this is destroyed.
  Storage(std::size_t bytes, const Device& device, BufferOptions&& options);
  /// A growing block of `bytes`. The storage's size is the most that it can grow to.
  Storage(std::size_t bytes, const Device& device, GrowableOptions&& options);
  /// Someone else's memory.
  Storage(void* pointer, std::size_t bytes, const Device& device, BorrowOptions&& options);
  ~Storage();
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  [[nodiscard]] void* data() const noexcept { return data_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] const Device& device() const noexcept { return device_; }
  [[nodiscard]] MemoryKind kind() const noexcept { return kind_; }
  /// Empty for someone else's memory.
  [[nodiscard]] const std::optional<Pool>& pool() const noexcept { return pool_; }

  /// What copies of the buffer are aligned to. Only the buffer uses these two, not its views.
  [[nodiscard]] std::size_t alignment() const noexcept { return alignment_; }
  void raise_alignment(std::size_t least) noexcept { alignment_ = std::max(alignment_, least); }

  [[nodiscard]] std::string name() const;
  void set_name(std::string name);

  [[nodiscard]] Stream stream() const;
  /// A stream on which the calling thread can follow the work on `stream()`. The two differ only
  /// for another thread's per-thread stream, which just the default stream can wait for.
  [[nodiscard]] Stream ordering_stream() const;
  /// Makes the new stream wait for the old one.
  void set_stream(const Stream& stream);

  /// This memory's part in an operation on some of its bytes.
  [[nodiscard]] Use use(const void* begin, std::size_t bytes, bool writes);

 private:
  /// `ordering_stream`, for a caller that holds the lock or the last reference.
  [[nodiscard]] Stream ordering_stream_unlocked() const;
  /// For the destructor, when the stream may be gone and its work may not.
  void free_after_drain();

  void* data_ = nullptr;
  std::size_t size_;
  std::size_t alignment_ = kDefaultAlignment;
  Device device_;
  MemoryKind kind_ = MemoryKind::host;
  std::optional<Pool> pool_;
  std::shared_ptr<const void> owner_;
  std::shared_ptr<const void> arena_;  // Of a growing block.
  TaskLog tasks_;

  std::string name_;
  Stream stream_;
  std::uint64_t stream_thread_ = 0;  // Whose per-thread stream `stream_` is; else zero.
};

}  // namespace memlane::detail
