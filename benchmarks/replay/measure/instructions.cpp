#include "replay/measure/instructions.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <limits>
#include <stdexcept>
#include <system_error>

#if __has_include(<valgrind/callgrind.h>)
#include <valgrind/callgrind.h>
#endif

namespace memlane::bench {

EventCounter::EventCounter(std::uint32_t type, std::uint64_t event) {
  perf_event_attr attributes{};
  attributes.size = sizeof(attributes);
  attributes.type = type;
  attributes.config = event;
  attributes.exclude_kernel = 1;
  attributes.exclude_hv = 1;
  attributes.pinned = 1;  // Else it may take turns with other events, and miss part of the work.
  descriptor_ =
      static_cast<int>(syscall(SYS_perf_event_open, &attributes, 0, -1, -1, PERF_FLAG_FD_CLOEXEC));
  if (descriptor_ < 0) error_ = errno;
}

EventCounter::~EventCounter() {
  if (descriptor_ >= 0) close(descriptor_);
}

std::optional<std::uint64_t> EventCounter::count() const {
  std::uint64_t value = 0;
  const bool is_read = descriptor_ >= 0 && read(descriptor_, &value, sizeof(value)) > 0;
  return is_read && value > 0 ? std::optional(value) : std::nullopt;
}

std::string EventCounter::obstacle() const {
  if (error_ == 0) return "the kernel's counter did not run";
  if (error_ == ENOENT) return "the kernel has no instruction counter";
  return "perf_event_open: " + std::generic_category().message(error_);
}

#ifdef CALLGRIND_TOGGLE_COLLECT

CallgrindScope::CallgrindScope() noexcept {
  CALLGRIND_START_INSTRUMENTATION;
  CALLGRIND_TOGGLE_COLLECT;
}

CallgrindScope::~CallgrindScope() { CALLGRIND_TOGGLE_COLLECT; }

std::vector<std::string> callgrind_command(const std::string& profile) {
  return {"valgrind",
          "--tool=callgrind",
          "--quiet",
          "--vgdb=no",
          "--instr-atstart=no",
          "--collect-atstart=no",
          "--callgrind-out-file=" + profile};
}

#else

CallgrindScope::CallgrindScope() noexcept = default;
CallgrindScope::~CallgrindScope() = default;

std::vector<std::string> callgrind_command(const std::string& /*profile*/) {
  throw std::runtime_error("valgrind was not installed when this program was built");
}

#endif

std::optional<std::uint64_t> read_callgrind_total(std::istream& profile) {
  for (std::string key; profile >> key;) {
    if (std::uint64_t total = 0; key == "totals:" && profile >> total && total > 0) return total;
    profile.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return std::nullopt;
}

}  // namespace memlane::bench
