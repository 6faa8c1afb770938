#include "base/forked_children.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <list>
#include <mutex>
#include <new>
#include <thread>
#include <utility>
#include <vector>

#include "base/fork.hpp"
#include "base/immortal.hpp"
#include "base/message.hpp"
#include "base/spin_lock.hpp"

namespace memlane::detail {
namespace {

/// The delay costs only memory, and only while a child outlives a buffer.
constexpr std::chrono::milliseconds kChildPollInterval{20};

class ForkedChildren final : private ForkParticipant {
 public:
  static ForkedChildren& instance() {
    static constinit Immortal<ForkedChildren> children;
    return children.get([] { return new ForkedChildren; });
  }

  /// Whether a child of a fork after the first `forks` still lives.
  bool any_after(std::uint64_t forks) noexcept {
    const std::lock_guard guard(lock_);
    forget_ended();
    return lives_between(forks, last_fork);
  }

  void hold(const std::shared_ptr<const void>& owner, std::uint64_t earlier_forks) {
    std::list<Hold> added{{owner, earlier_forks, last_fork}};
    const std::lock_guard guard(lock_);
    if (holds_.empty()) std::thread([this] { watch(); }).detach();
    holds_.splice(holds_.end(), added);
  }

  std::atomic<std::uint64_t> last_fork{0};
  std::atomic<std::size_t> inheritables{0};

 private:
  struct Child {
    std::uint64_t fork;
    int pipe;  ///< Only the child and its descendants have the other end.
  };
  struct Hold {
    std::shared_ptr<const void> owner;
    std::uint64_t earlier_forks;
    std::uint64_t last_fork;
  };

  /// The caller holds the lock, as for `forget_ended`.
  [[nodiscard]] bool lives_between(std::uint64_t after, std::uint64_t last) const noexcept {
    return std::ranges::any_of(
        children_, [&](const Child& child) { return child.fork > after && child.fork <= last; });
  }

  void forget_ended() noexcept {
    std::erase_if(children_, [](const Child& child) {
      pollfd end{child.pipe, 0, 0};
      if (poll(&end, 1, 0) <= 0) return false;
      if ((end.revents & POLLNVAL) == 0) close(child.pipe);
      return true;
    });
  }

  /// Runs for as long as anything is held.
  void watch() noexcept {
    for (bool is_needed = true; is_needed;) {
      std::this_thread::sleep_for(kChildPollInterval);
      std::list<Hold> released;  // Dropped after the lock.
      const std::lock_guard guard(lock_);
      forget_ended();
      for (auto next = holds_.begin(); next != holds_.end();) {
        const auto hold = next++;
        if (!lives_between(hold->earlier_forks, hold->last_fork)) {
          released.splice(released.end(), holds_, hold);
        }
      }
      is_needed = !holds_.empty();
    }
  }

  void before_fork() noexcept override {
    lock_.lock();
    forget_ended();
    childs_end_ = -1;
    std::array<int, 2> ends{};
    if (inheritables == 0 || pipe2(ends.data(), O_CLOEXEC) != 0) return;
    childs_end_ = ends[1];
    try {
      children_.push_back({++last_fork, ends[0]});
    } catch (const std::bad_alloc&) {
      close(ends[0]);
    }
  }

  void after_fork(bool in_child) noexcept override {
    if (in_child) {
      for (const Child& sibling : children_) close(sibling.pipe);
      children_.clear();
      parents_holds_.splice(parents_holds_.end(), holds_);
    } else if (childs_end_ >= 0) {
      close(childs_end_);
    }
    lock_.unlock();
  }

  SpinLock lock_;
  std::vector<Child> children_;
  std::list<Hold> holds_;
  std::list<Hold> parents_holds_;  // Never dropped.
  int childs_end_ = -1;
  ForkRegistration registration_{*this, ForkRank::labels};
};

class Inheritable {
 public:
  Inheritable(std::shared_ptr<const void> owner, std::function<void()> before_delay)
      : owner_(std::make_unique<std::shared_ptr<const void>>(std::move(owner))),
        before_delay_(std::move(before_delay)) {
    ++children_.inheritables;
  }
  ~Inheritable() {
    --children_.inheritables;
    if (children_.last_fork == earlier_forks_ || !children_.any_after(earlier_forks_)) return;
    try {
      if (before_delay_) before_delay_();
      children_.hold(*owner_, earlier_forks_);
    } catch (...) {
      report_current_exception("memory that a forked child may use is kept for good");
      static_cast<void>(owner_.release());
    }
  }
  Inheritable(const Inheritable&) = delete;
  Inheritable& operator=(const Inheritable&) = delete;

 private:
  ForkedChildren& children_ = ForkedChildren::instance();
  std::uint64_t earlier_forks_ = children_.last_fork;
  /// In a cell of its own, which can be kept with no more memory.
  std::unique_ptr<std::shared_ptr<const void>> owner_;
  std::function<void()> before_delay_;
};

}  // namespace

std::shared_ptr<const void> outlast_children(std::shared_ptr<const void> owner,
                                             std::function<void()> before_delay) {
  return std::make_shared<Inheritable>(std::move(owner), std::move(before_delay));
}

}  // namespace memlane::detail
