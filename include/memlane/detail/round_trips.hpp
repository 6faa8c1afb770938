// Updates to a framework's blocks that are on the host. This is not public API.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include <memlane/detail/address_range.hpp>
#include <memlane/detail/framework.hpp>
#include <memlane/export.hpp>

namespace memlane::detail::framework {

/// Brings ranges to the device a batch at a time, for work that updates them, and takes them home
/// again. Copies keep both directions of the link busier than a kernel that works in place does.
/// It is for one thread, and one stream, whose later work follows all of it once it is destroyed.
class MEMLANE_API RoundTrips {
 public:
  /// A copy has its home's alignment up to this, and may take so much more of its batch.
  static constexpr std::size_t kAlignment = 256;

  /// Null if the stream is capturing, or the device has no room as things stand. The pool can
  /// spill.
  [[nodiscard]] static std::unique_ptr<RoundTrips> begin(Allocator& allocator, NativeStream stream);
  ~RoundTrips();
  RoundTrips(const RoundTrips&) = delete;
  RoundTrips& operator=(const RoundTrips&) = delete;

  /// The bytes that this batch can still take.
  [[nodiscard]] std::size_t room() const noexcept;
  /// Gives the address of a copy for this batch's work. No two ranges overlap, in any batches.
  [[nodiscard]] void* fetch(AddressRange home);
  /// Ends the batch. `work` queues on the stream, after the copies' arrival and before their
  /// return.
  void run(const std::function<void()>& work);

 private:
  struct MEMLANE_HIDDEN State;
  explicit RoundTrips(std::unique_ptr<State> state) noexcept;

  std::unique_ptr<State> state_;
};

}  // namespace memlane::detail::framework
