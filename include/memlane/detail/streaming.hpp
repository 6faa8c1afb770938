// Eviction and streaming for a framework's blocks, free of its types. This is not public API.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <set>

#include <memlane/detail/buffer_watch.hpp>
#include <memlane/detail/framework.hpp>
#include <memlane/export.hpp>

namespace memlane::detail {
class Eviction;
}  // namespace memlane::detail

namespace memlane::detail::framework {

/// While it lives, any large block of an `Allocator` may go to the host when the pool needs the
/// room. A block keeps its address and stays usable by any kernel; the calls here only make that
/// fast. It is thread-safe.
class MEMLANE_API Streaming {
 public:
  /// Whether the allocator's pool can spill.
  [[nodiscard]] static bool is_wanted(const Allocator& allocator) noexcept;
  Streaming(Allocator& allocator, HoldThreads hold_threads);
  ~Streaming();
  Streaming(const Streaming&) = delete;
  Streaming& operator=(const Streaming&) = delete;

  /// False while nothing is on the host.
  [[nodiscard]] bool is_active() const noexcept;
  /// Whether any of a live block's range is in host memory.
  [[nodiscard]] bool is_on_host(AddressRange range) const;
  /// A copy on the device for the work that is queued on `stream` while the result is held. Null if
  /// the range itself is to be read.
  [[nodiscard]] std::shared_ptr<const void> begin_read(const Read& read, NativeStream stream);
  /// Says that weights which start in the range may have been written, or may be by queued work.
  void note_write(AddressRange range) noexcept;
  /// Says that code which reports nothing has a block's address, and may use it at any time, on any
  /// thread. While the buffer lives, it neither moves nor is fetched ahead.
  void note_escape(AddressRange range, std::unique_ptr<const BufferWatch> watch);
  /// The blocks that start at these addresses are not evicted, until the next such call.
  void keep_resident(std::set<std::uintptr_t> blocks);
  /// While set, the blocks that are made count as an optimizer's state.
  void expect_state(bool is_expected);
  /// Says that a step of training is over, when blocks may come back. No capture is under way.
  void end_step();
  /// Says that a block is an optimizer's state.
  void note_state(AddressRange range, const MakeWatch& watch);
  /// Says that work reads some rows of a table where it is. If they are few, no block costs less
  /// on the host.
  void note_lookup(AddressRange table, bool is_sparse, const MakeWatch& watch);
  /// Frees the room for copies if nothing is on the host any more. False if it frees nothing.
  bool release_unused_ring();

 private:
  Allocator& allocator_;
  Eviction& eviction_;
};

}  // namespace memlane::detail::framework
