// Counts the calling thread's instructions in user space, with the processor's counter or
// callgrind.
#pragma once

#include <linux/perf_event.h>

#include <cstdint>
#include <istream>
#include <optional>
#include <string>
#include <vector>

namespace memlane::bench {

/// One of the kernel's performance events, counted from construction on.
class EventCounter {
 public:
  explicit EventCounter(std::uint32_t type = PERF_TYPE_HARDWARE,
                        std::uint64_t event = PERF_COUNT_HW_INSTRUCTIONS);
  EventCounter(const EventCounter&) = delete;
  EventCounter& operator=(const EventCounter&) = delete;
  ~EventCounter();

  /// Nothing if the kernel does not count this event, as in most virtual machines.
  [[nodiscard]] std::optional<std::uint64_t> count() const;
  /// Why there is no count.
  [[nodiscard]] std::string obstacle() const;

 private:
  int descriptor_ = -1;
  int error_ = 0;
};

/// Under `callgrind_command`, this thread's instructions count for as long as this object lives.
/// Elsewhere it does nothing.
class CallgrindScope {
 public:
  CallgrindScope() noexcept;
  CallgrindScope(const CallgrindScope&) = delete;
  CallgrindScope& operator=(const CallgrindScope&) = delete;
  ~CallgrindScope();
};

/// What to put before a command line. Throws `std::runtime_error` if this build cannot use it.
[[nodiscard]] std::vector<std::string> callgrind_command(const std::string& profile);
/// Nothing unless the profile has a total above zero.
[[nodiscard]] std::optional<std::uint64_t> read_callgrind_total(std::istream& profile);

}  // namespace memlane::bench
