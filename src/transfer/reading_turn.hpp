#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#include "transfer/operation.hpp"
#include "transfer/per_gpu.hpp"

namespace memlane::detail {

/// One read from the page cache to a GPU takes all the cores, and two at once are slower together
/// than one alone. So a read waits for the one before it, but not for long: that may be held up by
/// a slow disk.
class ReadingTurn {
 public:
  ReadingTurn(const Backend& gpu, const Progress& progress) {
    std::atomic<bool>& is_taken = state_of<Turn>(gpu).is_taken;
    const auto deadline = std::chrono::steady_clock::now() + kLongestWait;
    while (is_taken.exchange(true)) {
      if (progress.must_stop() || std::chrono::steady_clock::now() > deadline) return;
      std::this_thread::sleep_for(kNap);
    }
    held_ = &is_taken;
  }
  ~ReadingTurn() {
    if (held_ != nullptr) *held_ = false;
  }
  ReadingTurn(const ReadingTurn&) = delete;
  ReadingTurn& operator=(const ReadingTurn&) = delete;

 private:
  /// A few GiB at the rate of the link.
  static constexpr std::chrono::milliseconds kLongestWait{100};
  static constexpr std::chrono::microseconds kNap{50};

  struct Turn {
    std::atomic<bool> is_taken{false};
  };

  std::atomic<bool>* held_ = nullptr;
};

}  // namespace memlane::detail
