#include "sharing/page_threads.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <exception>
#include <thread>

namespace memlane::detail::sharing {
namespace {

/// The calls share locks in the driver, so more threads would mostly wait.
constexpr std::size_t kMostPageThreads = 4;
/// Four of the largest pages.
constexpr std::size_t kLeastBytesPerThread = std::size_t{64} << 20;

}  // namespace

void repeat_on_threads(std::size_t bytes, const std::function<bool()>& step) {
  std::atomic<bool> has_failed{false};
  std::exception_ptr failure;
  const auto repeat = [&]() noexcept {
    try {
      while (!has_failed && step()) continue;
    } catch (...) {
      if (!has_failed.exchange(true)) failure = std::current_exception();
    }
  };
  {
    std::array<std::jthread, kMostPageThreads - 1> helpers;
    const std::size_t wanted = std::min(bytes / kLeastBytesPerThread, kMostPageThreads);
    try {
      for (std::size_t count = 1; count < wanted; ++count)
        helpers[count - 1] = std::jthread(repeat);
    } catch (const std::exception&) {
      // Those that did start, and this one, do it all.
    }
    repeat();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace memlane::detail::sharing
