#include "device/cpu/shadow.hpp"

#include <algorithm>
#include <iterator>
#include <map>
#include <mutex>
#include <new>

#include "base/fork.hpp"
#include "base/immortal.hpp"
#include "base/spin_lock.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the sanitizer's names
extern "C" {
[[gnu::weak]] void __asan_poison_memory_region(const volatile void* address, std::size_t bytes);
[[gnu::weak]] void __asan_unpoison_memory_region(const volatile void* address, std::size_t bytes);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace memlane::detail {
namespace {

/// The sanitizer writes a byte of its own for every eight, even of memory that is never touched.
constexpr std::size_t kMostForbidden = std::size_t{4} << 20;

/// Remembers what is forbidden, so that allowing a huge range costs nothing.
class ForbiddenRanges final : private ForkParticipant {
 public:
  static ForbiddenRanges& instance() {
    static constinit Immortal<ForbiddenRanges> ranges;
    return ranges.get([] { return new ForbiddenRanges; });
  }

  void forbid(Address begin, Address end) {
    const std::lock_guard guard(lock_);
    remove(begin, end);
    if (!remember(begin, end)) return;
    __asan_poison_memory_region(reinterpret_cast<void*>(begin), end - begin);
  }

  void allow(Address begin, Address end) {
    const std::lock_guard guard(lock_);
    remove(begin, end);
  }

 private:
  /// What there is no memory to remember must not be forbidden, since nothing would allow it again.
  bool remember(Address begin, Address end) noexcept {
    try {
      ends_.emplace(begin, end);
      return true;
    } catch (const std::bad_alloc&) {
      return false;
    }
  }

  void remove(Address begin, Address end) {
    auto range = ends_.upper_bound(begin);
    if (range != ends_.begin() && std::prev(range)->second > begin) --range;
    while (range != ends_.end() && range->first < end) {
      const auto [first, last] = *range;
      const Address from = std::max(first, begin);
      const Address to = last > end && remember(end, last) ? end : last;
      __asan_unpoison_memory_region(reinterpret_cast<void*>(from), to - from);
      if (first < begin) {
        range++->second = begin;
      } else {
        range = ends_.erase(range);
      }
    }
  }

  void before_fork() noexcept override { lock_.lock(); }
  void after_fork(bool /*in_child*/) noexcept override { lock_.unlock(); }

  SpinLock lock_;
  std::map<Address, Address> ends_;  // By where they begin.
  ForkRegistration registration_{*this, ForkRank::labels};
};

}  // namespace

bool has_address_sanitizer() noexcept { return __asan_poison_memory_region != nullptr; }

void forbid_access(Address address, std::size_t bytes) noexcept {
  if (!has_address_sanitizer() || bytes == 0) return;
  try {
    ForbiddenRanges::instance().forbid(address, address + std::min(bytes, kMostForbidden));
  } catch (const std::bad_alloc&) {
    // The range goes unwatched.
  }
}

void allow_access(Address address, std::size_t bytes) noexcept {
  if (!has_address_sanitizer() || bytes == 0) return;
  try {
    ForbiddenRanges::instance().allow(address, address + bytes);
  } catch (const std::bad_alloc&) {
    // The table has yet to be made, so nothing is forbidden.
  }
}

}  // namespace memlane::detail
