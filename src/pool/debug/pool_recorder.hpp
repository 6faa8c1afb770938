#pragma once

#include <cstddef>
#include <string_view>

#include <memlane/error.hpp>

#include "pool/debug/reports.hpp"
#include "recording/recorder.hpp"

namespace memlane::detail {

/// Tells the recording, if there is one, what happens in one pool. No lock may be held.
class PoolRecorder {
 public:
  PoolRecorder(PoolState& pool, Reports& reports) noexcept
      : pool_(pool), reports_(reports), subject_(pool.heaps.account.subject) {}
  ~PoolRecorder();
  PoolRecorder(const PoolRecorder&) = delete;
  PoolRecorder& operator=(const PoolRecorder&) = delete;

  /// Tells it of the pool and its live blocks, unless it knows them.
  void introduce() noexcept;

  /// Calls `allocate`, and notes its result or its `OutOfMemory`.
  template <typename Allocate>
  [[nodiscard]] void* record(std::size_t bytes, const Stream& stream, std::size_t alignment,
                             const Origin& origin, Allocate allocate) {
    if (!is_recording()) return allocate();
    const recording::Request request = request_of(bytes, stream, alignment, origin);
    try {
      void* pointer = allocate();
      recording::note_allocation(subject_, reinterpret_cast<Address>(pointer), request);
      return pointer;
    } catch (const OutOfMemory& error) {
      recording::note_failure(subject_, request, error.figures().free_bytes);
      throw;
    }
  }
  /// It comes before the free, so that no other thread has been given the address.
  void note_free(Address address, const Stream& stream);
  void note_use(Address address, const Stream& stream);
  /// A growing or external block's new size shows as a free and an allocation.
  void note_size(Address address, std::size_t bytes, const Origin& origin, bool is_new);
  /// A growth or a resume that has failed shows as a request.
  void note_failure(std::size_t bytes, const Origin& origin, const OutOfMemory& error);
  void note_rename(const void* pointer, std::string_view name);
  void note_limit();

 private:
  [[nodiscard]] static recording::Request request_of(std::size_t bytes, const Stream& stream,
                                                     std::size_t alignment,
                                                     const Origin& origin) noexcept;
  /// It introduces the pool first, if need be.
  [[nodiscard]] bool is_recording();
  [[nodiscard]] recording::PoolFacts facts();

  PoolState& pool_;
  Reports& reports_;
  recording::Subject& subject_;
};

}  // namespace memlane::detail
