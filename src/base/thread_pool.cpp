#include "base/thread_pool.hpp"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "base/backoff.hpp"
#include "base/per_process.hpp"
#include "base/settings.hpp"
#include "base/usable_cores.hpp"

namespace memlane::detail {
namespace {

/// Enough to fill a PCIe 5 link; more only take cores from the program.
constexpr std::size_t kDefaultTeamSize = 12;
/// Copies come in bursts, and waking a thread takes about half this long.
constexpr std::chrono::microseconds kLingerTime{100};

/// Zero if the size follows the cores.
constinit LazySetting<std::size_t> chosen_size;

/// Unlike `std::atomic::notify_one`, it wakes a given number of sleepers in one system call.
class Bell {
 public:
  [[nodiscard]] std::uint32_t rings() const noexcept { return rings_.load(); }
  void sleep_unless_rung_since(std::uint32_t rings) noexcept { call(FUTEX_WAIT_PRIVATE, rings); }
  void ring(std::size_t sleepers) noexcept {
    ++rings_;
    call(FUTEX_WAKE_PRIVATE, static_cast<std::uint32_t>(sleepers));
  }

 private:
  void call(int operation, std::uint32_t value) noexcept {
    syscall(SYS_futex, &rings_, operation, value, nullptr, nullptr, 0);
  }

  std::atomic<std::uint32_t> rings_{0};
};

}  // namespace

class ThreadPool {
 public:
  static ThreadPool& instance() {
    static constinit PerProcess<ThreadPool> pool;
    return pool.get();
  }

  void open(Invitation& crew) {
    const std::size_t seats = crew.open_seats;
    grow_to(seats);
    {
      const std::lock_guard guard(lock_);
      crews_.push_back(&crew);
      ++crew_count_;
      open_seats_ += seats;
    }
    // The first helper wakes the others, which keeps that cost off the caller.
    if (lingering_ == 0) bell_.ring(1);
  }

  void close(Invitation& crew) noexcept {
    {
      const std::lock_guard guard(lock_);
      std::erase(crews_, &crew);
      --crew_count_;
      open_seats_ -= std::exchange(crew.open_seats, 0);
    }
    poll_until([&] { return crew.inside.load(std::memory_order_acquire) == 0; });
  }

 private:
  void grow_to(std::size_t helpers) {
    for (std::size_t count = threads_; count < helpers; count = threads_) {
      if (!threads_.compare_exchange_strong(count, count + 1)) continue;
      try {
        std::thread([this] { serve(); }).detach();
      } catch (const std::exception&) {
        --threads_;
        return;  // The job's caller does whatever is left to it.
      }
    }
  }

  [[noreturn]] void serve() noexcept {
    pthread_setname_np(pthread_self(), "memlane-copy");
    adopt_process_affinity();
    while (true) {
      if (Invitation* crew = take_seat()) {
        work_for(*crew);
      } else {
        await_seat();
      }
    }
  }

  /// The crew with an open seat that has the fewest helpers. The lock is held.
  [[nodiscard]] Invitation* neediest() const noexcept {
    Invitation* best = nullptr;
    for (Invitation* crew : crews_) {
      if (crew->open_seats != 0 && (best == nullptr || crew->inside < best->inside)) best = crew;
    }
    return best;
  }

  Invitation* take_seat() noexcept {
    if (open_seats_ == 0) return nullptr;
    std::unique_lock guard(lock_);
    Invitation* crew = neediest();
    if (crew == nullptr) return nullptr;
    --crew->open_seats;
    ++crew->inside;
    const std::size_t wanted = --open_seats_;
    const bool first = !std::exchange(crew->announced, true);
    guard.unlock();
    const std::size_t awake = lingering_;
    if (first && wanted > awake && sleeping_ != 0) bell_.ring(wanted - awake);
    return crew;
  }

  void work_for(Invitation& crew) noexcept {
    Backoff backoff;
    while (crew.job.help(backoff)) {
      if (crew_count_.load(std::memory_order_relaxed) > 1 && leave_for_another(crew)) return;
    }
    crew.inside.fetch_sub(1, std::memory_order_release);
  }

  bool leave_for_another(Invitation& crew) noexcept {
    const std::lock_guard guard(lock_);
    const Invitation* other = neediest();
    if (other == nullptr || other->inside + 1 >= crew.inside) return false;
    if (std::find(crews_.begin(), crews_.end(), &crew) != crews_.end()) {
      ++crew.open_seats;
      ++open_seats_;
    }
    crew.inside.fetch_sub(1, std::memory_order_release);
    return true;
  }

  void await_seat() noexcept {
    ++lingering_;
    const auto deadline = Backoff::Clock::now() + kLingerTime;
    Backoff backoff;
    while (open_seats_ == 0 && Backoff::Clock::now() < deadline) backoff.pause();
    ++sleeping_;
    --lingering_;
    const std::uint32_t rings = bell_.rings();
    if (open_seats_ == 0) bell_.sleep_unless_rung_since(rings);
    --sleeping_;
  }

  SpinLock lock_;
  std::vector<Invitation*> crews_;
  std::atomic<std::size_t> crew_count_{0};  // Written under the lock, as is the next.
  std::atomic<std::size_t> open_seats_{0};
  std::atomic<std::size_t> threads_{0};
  std::atomic<std::size_t> lingering_{0};
  std::atomic<std::size_t> sleeping_{0};
  Bell bell_;
};

Crew::Crew(Job& job, std::size_t helpers) : invitation_{job, helpers} {
  if (helpers == 0) return;
  pool_ = &ThreadPool::instance();
  pool_->open(invitation_);
}

Crew::~Crew() {
  if (pool_ != nullptr) pool_->close(invitation_);
}

std::optional<std::size_t> chosen_copy_threads() {
  const std::size_t chosen = chosen_size.get(
      [] { return count_setting("MEMLANE_COPY_THREADS", kMostCopyThreads).value_or(0); });
  return chosen != 0 ? std::optional(chosen) : std::nullopt;
}

std::size_t copy_threads() {
  const std::optional<std::size_t> chosen = chosen_copy_threads();
  return chosen ? *chosen : std::min(usable_cores(), kDefaultTeamSize);
}

void set_copy_threads(std::optional<std::size_t> threads) noexcept { chosen_size.set(threads); }

}  // namespace memlane::detail
