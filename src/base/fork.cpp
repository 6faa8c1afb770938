#include "base/fork.hpp"

#include <pthread.h>

#include <array>
#include <atomic>
#include <mutex>
#include <new>
#include <set>

#include "base/spin_lock.hpp"

namespace memlane::detail {
namespace {

/// Each rank has its own lock, so that a holder of an earlier rank's lock may register here.
struct Rank {
  SpinLock lock;
  std::set<ForkParticipant*> participants;  // Sorted, so every fork locks them in one order.
};
using Ranks = std::array<Rank, static_cast<std::size_t>(ForkRank::labels) + 1>;

Ranks& ranks() {
  static auto* const instance = new Ranks;  // Never destroyed: statics may outlive it.
  return *instance;
}

void prepare() {
  for (Rank& rank : ranks()) {
    rank.lock.lock();
    for (ForkParticipant* participant : rank.participants) participant->before_fork();
  }
}

constinit std::atomic<std::uint64_t> forks_so_far{0};

void resume(bool in_child) {
  if (in_child) ++forks_so_far;
  for (Rank& rank : ranks()) {
    for (ForkParticipant* participant : rank.participants) participant->after_fork(in_child);
    rank.lock.unlock();
  }
}

void watch_forks() {
  static_cast<void>(ranks());
  static const int failure = pthread_atfork(
      prepare, [] { resume(false); }, [] { resume(true); });
  if (failure != 0) throw std::bad_alloc();
}

Rank& rank_of(ForkRank rank) { return ranks().at(static_cast<std::size_t>(rank)); }

}  // namespace

ForkRegistration::ForkRegistration(ForkParticipant& participant, ForkRank rank)
    : participant_(participant), rank_(rank) {
  watch_forks();
  Rank& mine = rank_of(rank);
  const std::lock_guard guard(mine.lock);
  mine.participants.insert(&participant);
}

ForkRegistration::~ForkRegistration() {
  Rank& mine = rank_of(rank_);
  const std::lock_guard guard(mine.lock);
  mine.participants.erase(&participant_);
}

std::uint64_t fork_generation() {
  watch_forks();
  return forks_so_far.load(std::memory_order_relaxed);
}

}  // namespace memlane::detail
