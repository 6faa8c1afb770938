// Keeps the CPU side usable in a forked child: every lock is taken before the fork, so the child
// inherits no half-made change.
#pragma once

#include <cstdint>

namespace memlane::detail {

/// Locks are taken in this order, which is also the order in which the library nests them.
enum class ForkRank : std::uint8_t {
  pool_registry,
  pool,
  stream_registry,
  stream,
  recorder,
  labels
};

class ForkParticipant {
 public:
  virtual void before_fork() noexcept = 0;
  virtual void after_fork(bool in_child) noexcept = 0;

 protected:
  ~ForkParticipant() = default;
};

/// Calls a participant around every fork. Declare it after the state that the participant locks.
class ForkRegistration {
 public:
  ForkRegistration(ForkParticipant& participant, ForkRank rank);
  ~ForkRegistration();
  ForkRegistration(const ForkRegistration&) = delete;
  ForkRegistration& operator=(const ForkRegistration&) = delete;

 private:
  ForkParticipant& participant_;
  ForkRank rank_;
};

/// Differs between a process and a child that it forks after this call.
[[nodiscard]] std::uint64_t fork_generation();

}  // namespace memlane::detail
