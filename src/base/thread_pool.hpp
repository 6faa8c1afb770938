// The threads that help with large pieces of host work. They make no driver calls, take none of
// the library's other locks, and sleep when idle.
#pragma once

#include <atomic>
#include <cstddef>
#include <optional>

namespace memlane::detail {

inline constexpr std::size_t kMostCopyThreads = 256;

/// The threads that a copy uses, its caller included. Throws for a bad MEMLANE_COPY_THREADS.
[[nodiscard]] std::size_t copy_threads();
/// That number if the user has set it. No job then uses more.
[[nodiscard]] std::optional<std::size_t> chosen_copy_threads();
/// With no value, it goes back to the variable, or else to the default.
void set_copy_threads(std::optional<std::size_t> threads) noexcept;

class Backoff;
class ThreadPool;

class Job {
 public:
  /// Does a little of the work, or pauses if none is ready. False once no more will come.
  virtual bool help(Backoff& backoff) noexcept = 0;

 protected:
  ~Job() = default;
};

/// What a crew shares with the thread pool.
struct Invitation {
  Job& job;
  std::size_t open_seats;  ///< Under the thread pool's lock, as is the next.
  bool announced = false;
  std::atomic<std::size_t> inside{0};
};

/// Invites up to `helpers` threads to a job. Jobs that run at once share the thread pool evenly, so
/// any number may come, none included.
class Crew {
 public:
  Crew(Job& job, std::size_t helpers);
  /// Waits for the helpers to leave, so the job must have no more work to give.
  ~Crew();
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  [[nodiscard]] bool has_helpers() const noexcept { return invitation_.inside != 0; }

 private:
  Invitation invitation_;
  ThreadPool* pool_ = nullptr;
};

}  // namespace memlane::detail
