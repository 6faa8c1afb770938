// Makes the k-th host allocation, system call or driver call fail, for each k in turn.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <string>
#include <string_view>

namespace memlane::testing {

enum class Failing : std::uint8_t {
  allocation,     ///< Every form of `operator new`.
  system_call,    ///< `mmap`, `mprotect`, `posix_memalign` and `pthread_create`.
  driver_memory,  ///< The fake driver's calls that take memory, with CUDA_ERROR_OUT_OF_MEMORY.
  driver_call,    ///< Its calls that take or do anything, with CUDA_ERROR_UNKNOWN.
  /// Calls that give something back, or switch the thread's context. What they held may be lost.
  cleanup,
};

struct Fault {
  Failing what;
  bool lasting = false;          ///< Every later call fails too, until the attempt ends.
  bool on_every_thread = false;  ///< Otherwise only the calls of the attempt's thread count.
};
std::ostream& operator<<(std::ostream& out, const Fault& fault);

/// Attempts, in each of which the `k`-th call of a sort fails. The first is 1.
class Trial {
 public:
  Trial(Fault fault, std::size_t k) : fault_(fault), k_(k) {}

  /// Runs `action` with the fault armed. False if it threw `std::bad_alloc`, `std::system_error` or
  /// `DeviceError` after a call had failed. Any other exception fails the test.
  bool attempt(const std::function<void()>& action);

  [[nodiscard]] const Fault& fault() const { return fault_; }
  /// The function that was last made to fail; empty if no attempt made `k` such calls.
  [[nodiscard]] std::string_view struck() const { return struck_; }

 private:
  Fault fault_;
  std::size_t k_;
  std::string_view struck_;
};

/// Calls `round` for k = 1, 2, ... until no call fails or the test has failed, and returns how many
/// rounds had a failure. A round sets up, makes its attempts and checks them. After each, the
/// fake driver's violations fail the test and its settings are put back. From
/// `sparse_from` on k doubles instead, unless MEMLANE_EVERY_FAULT is set.
std::size_t sweep(Fault fault, const std::function<void(Trial&)>& round,
                  std::size_t sparse_from = SIZE_MAX);

/// While one lives, nothing fails or counts on its thread. The kit and the fake driver spare
/// themselves; a test needs one for its own work inside an attempt, and on its own threads.
class Spared {
 public:
  Spared() noexcept;
  ~Spared();
  Spared(const Spared&) = delete;
  Spared& operator=(const Spared&) = delete;
};

/// Suspends one `Spared`, while the fake driver calls back into the library.
class Exposed {
 public:
  Exposed() noexcept;
  ~Exposed();
  Exposed(const Exposed&) = delete;
  Exposed& operator=(const Exposed&) = delete;
};

/// Whether an attempt is under way.
[[nodiscard]] bool is_armed() noexcept;
/// For the functions that can be made to fail: counts a call, and tells whether it has to fail.
/// `function` is a literal.
[[nodiscard]] bool must_fail(Failing what, const char* function) noexcept;

/// The fake driver's pages, mappings, reservations, chunks, bytes, events and streams, in words.
/// Empty without the fake.
[[nodiscard]] std::string driver_census();
/// The device, pinned and managed bytes that the fake driver has handed out.
[[nodiscard]] std::size_t driver_bytes();

}  // namespace memlane::testing
