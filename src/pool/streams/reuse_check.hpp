// Whether a stream may take memory that others have used, and the waits that make it so.
#pragma once

#include <cstdint>

#include "pool/streams/stream_context.hpp"

namespace memlane::detail {

/// What a request is prepared to make its stream wait for. The host never waits here.
enum class WaitPolicy : std::uint8_t {
  none,
  prompt,  ///< A fence recorded at the free: only the work that really used the memory.
  late,    ///< Any fence, though it also covers unrelated later work.
};

/// One search for memory, under the pool's lock. It polls each timeline once.
class ReuseCheck {
 public:
  ReuseCheck(const CallContext& call, std::uint64_t round, std::uint64_t& waits) noexcept
      : call_(call), round_(round), waits_(waits) {}

  [[nodiscard]] Timeline& timeline() const noexcept { return call_.context->timeline; }
  [[nodiscard]] bool is_exclusive() const noexcept {
    return call_.kind == CallContext::Kind::exclusive;
  }

  [[nodiscard]] bool is_over(const Stamp& stamp) const noexcept {
    return stamp.timeline == nullptr || stamp.timeline->is_over(stamp.tick, round_);
  }

  [[nodiscard]] bool allows(const Stamp& stamp, WaitPolicy policy) const noexcept {
    return stamp.timeline == &timeline() || is_over(stamp) || can_follow(stamp, policy);
  }
  /// For a free or held block.
  [[nodiscard]] bool allows(const Block& block, WaitPolicy policy) const noexcept;

  /// Puts the caller's later work after an allowed stamp or block.
  void follow(const Stamp& stamp);
  void follow(const Block& block);

  /// One stamp that covers all that was followed since the last call.
  [[nodiscard]] Stamp take_history() noexcept;

 private:
  [[nodiscard]] bool has_waited_for(const Stamp& stamp) const noexcept;
  [[nodiscard]] bool can_follow(const Stamp& stamp, WaitPolicy policy) const noexcept;

  const CallContext& call_;
  std::uint64_t round_;
  std::uint64_t& waits_;
  std::uint64_t own_tick_ = 0;
  bool followed_others_ = false;
};

}  // namespace memlane::detail
