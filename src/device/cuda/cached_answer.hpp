#pragma once

#include <atomic>
#include <cstdint>

namespace memlane::detail::cuda {

/// A yes or no from the driver that never changes, kept for the fast paths. It takes no lock:
/// threads that race each ask.
class CachedAnswer {
 public:
  template <typename Ask>
  [[nodiscard]] bool get(Ask ask) const {
    State state = state_.load(std::memory_order_relaxed);
    if (state == State::unknown) {
      state = ask() ? State::yes : State::no;
      state_.store(state, std::memory_order_relaxed);
    }
    return state == State::yes;
  }

 private:
  enum class State : std::uint8_t { unknown, no, yes };

  mutable std::atomic<State> state_{State::unknown};
};

}  // namespace memlane::detail::cuda
