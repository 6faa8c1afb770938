#pragma once

#include <functional>
#include <list>

namespace memlane::detail {

class Background;

/// Work for a thread that no copy depends on. It may block for as long as it likes: beyond a few
/// threads, another is added only while none of them gets through its work. Idle threads end.
class BackgroundWork {
 public:
  /// `work` does not throw. Takes the memory and the thread that `start` needs, or throws.
  explicit BackgroundWork(std::function<void()> work);
  BackgroundWork(BackgroundWork&&) noexcept = default;
  BackgroundWork& operator=(BackgroundWork&&) = delete;
  ~BackgroundWork();

  /// At most once. It cannot fail, because a task that ends has no one to tell.
  void start() noexcept;

 private:
  std::list<std::function<void()>> unstarted_;
  Background* background_;
};

}  // namespace memlane::detail
