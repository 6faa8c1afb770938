// Keeps the owner of dropped memory until the work on it has ended, so that no one else waits.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include <memlane/detail/custody.hpp>

#include "device/backend.hpp"

namespace memlane::detail {

/// While one lives, this thread drops references that the library has kept on its own account. The
/// program has let go of that memory before, and may have destroyed its bare stream since.
class LateDrop {
 public:
  LateDrop() noexcept;
  ~LateDrop();
  LateDrop(const LateDrop&) = delete;
  LateDrop& operator=(const LateDrop&) = delete;

  /// True during a late drop for a bare stream, which may be gone and so must not be touched.
  /// `stream` names its device.
  [[nodiscard]] static bool may_have_outlived(const Stream& stream) noexcept;
};

/// An owner in a list node (a "cell"), so that queuing it later needs no allocation.
struct Custody {
  explicit Custody(std::shared_ptr<const void> held) noexcept : owner(std::move(held)) {}
  ~Custody() {
    const LateDrop scope;
    owner.reset();
  }
  Custody(const Custody&) = delete;
  Custody& operator=(const Custody&) = delete;

  std::shared_ptr<const void> owner;
  /// A stream whose capture ends first, since a drain may hold up the call that ends it.
  Stream captured;
  Custody* next = nullptr;
};

/// Whether a call wants to take part in the capture that it may find.
enum class Joining : std::uint8_t { no, yes };

/// As `hold_for_stream`. With `Joining::yes`, a graph that is being captured there counts too. It
/// waits only for want of memory or a thread.
void release_after(std::unique_ptr<Custody> custody, const Stream& stream,
                   Joining joining) noexcept;

/// As `hold_for_device`. It does not call the driver on this thread.
void release_after_drain(std::unique_ptr<Custody> custody, Backend& backend) noexcept;

/// Whether a thread other than this one is at work for `release_after_drain`.
[[nodiscard]] bool is_draining_elsewhere() noexcept;

}  // namespace memlane::detail
