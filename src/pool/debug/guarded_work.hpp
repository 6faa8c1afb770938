#pragma once

#include <memory>
#include <vector>

#include <memlane/stream.hpp>

#include "device/backend.hpp"

namespace memlane::detail {

/// The work that may still use a guarded block. It may hold a stream's last handle, so it is
/// destroyed with no lock held.
class GuardedWork {
 public:
  GuardedWork() { kept_.reserve(1); }

  /// Adds the work so far on a stream of `backend`. A stream that memlane can keep alive counts
  /// until `close`, as it does in the pool.
  void add(Backend& backend, const Stream& stream);
  /// Adds a last stream, if any, which was not capturing; then fences the streams that counted
  /// until now, and lets them go. If a bare stream cannot be fenced, it waits for it. No lock may
  /// be held.
  void close(Backend& backend, const Stream& last) noexcept;
  /// Lets go of all that it holds. No lock may be held.
  void clear() noexcept;

  /// Whether all of it, if any, is on that stream.
  [[nodiscard]] bool is_all_on(const Stream& stream) const noexcept;
  /// After `close`.
  [[nodiscard]] bool is_over() noexcept;
  [[nodiscard]] const std::vector<std::shared_ptr<NativeEvent>>& fences() const noexcept {
    return fences_;
  }
  /// Each expires when a drain in the background has ended.
  [[nodiscard]] const std::vector<std::weak_ptr<const void>>& drains() const noexcept {
    return drains_;
  }

 private:
  struct Kept {
    Stream stream;
    bool is_fenced = false;
  };

  /// False for a bare stream.
  [[nodiscard]] bool keep(Backend& backend, const Stream& stream);
  /// Adds the graph that the stream is being captured into, if any.
  void join_capture(Backend& backend, NativeStream stream);
  /// Adds the stream's work so far: by an event or, if a capture may be in the way, by a drain.
  void fence(Backend& backend, NativeStream stream);
  /// One that cannot be fenced is tried again the next time.
  void fence_kept() noexcept;
  void drop_passed() noexcept;

  std::vector<Kept> kept_;  // Has room for the last stream.
  std::vector<std::shared_ptr<NativeEvent>> fences_;
  std::vector<std::weak_ptr<const void>> graphs_;
  std::vector<std::weak_ptr<const void>> drains_;
  bool is_endless_ = false;  // Nothing will ever prove it over.
};

}  // namespace memlane::detail
