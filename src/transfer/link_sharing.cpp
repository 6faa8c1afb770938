#include "transfer/link_sharing.hpp"

#include <algorithm>

#include "base/sizes.hpp"

namespace memlane::detail {
namespace {

/// A smaller upload is mostly latency, and a larger one may outlast the others.
constexpr std::size_t kSmallestJudged = 2 * kMiB;
constexpr std::size_t kLargestJudged = 256 * kMiB;
/// About what one core copies in a second.
constexpr double kOneThreadRate = 10e9;

// Two slow uploads in a row send the helpers away. They stay away for as long as a fifth of the
// uploads keep even one thread waiting.
constexpr int kEvidenceOfOneWait = 4;
constexpr int kEnoughEvidence = 2 * kEvidenceOfOneWait;
constexpr int kMostEvidence = 8 * kEvidenceOfOneWait;
constexpr std::chrono::milliseconds kEvidenceLife{100};

bool was_held_up(const LinkSharing::Upload& upload) noexcept {
  // On a link of its own, one thread waits only for the last of eight flights or more.
  if (!upload.had_helpers) return upload.link_wait > upload.time / 5;
  const double seconds = std::chrono::duration<double>(upload.time).count();
  return upload.link_wait > upload.time / 2 &&
         static_cast<double>(upload.bytes) < kOneThreadRate * seconds;
}

bool is_judged(std::size_t bytes) noexcept {
  return bytes >= kSmallestJudged && bytes <= kLargestJudged;
}

}  // namespace

bool LinkSharing::one_thread_suffices(std::size_t bytes, Clock::time_point now) const noexcept {
  return is_judged(bytes) && evidence(now) >= kEnoughEvidence;
}

void LinkSharing::note(const Upload& upload, Clock::time_point now) noexcept {
  if (!is_judged(upload.bytes)) return;
  const bool held_up = was_held_up(upload);
  evidence_ = std::clamp(evidence(now) + (held_up ? kEvidenceOfOneWait : -1), 0, kMostEvidence);
  if (held_up) last_seen_ = now;
}

int LinkSharing::evidence(Clock::time_point now) const noexcept {
  return now - last_seen_.load() < kEvidenceLife ? evidence_.load() : 0;
}

}  // namespace memlane::detail
