// Finds offsets for buffers that live in different phases, so that the whole is smallest.
#pragma once

#include <memlane/smem/compiler.hpp>

namespace memlane::smem::detail {

inline constexpr int kMaxPhases = 32;
/// Steps of the search, in buffers times phases: well within what compilers will evaluate.
inline constexpr int kSearchBudget = 150'000;
/// So few have few enough orders to try them all.
inline constexpr int kAlwaysOptimal = 6;

struct Need {
  Size bytes = 0;
  Size alignment = 1;
  /// One bit for each phase in which it lives; not zero.
  unsigned phases = 1;
};

template <int Count>
struct Needs {
  Need of[Count] = {};
};

template <int Count>
struct Packing {
  Size offsets[Count] = {};
  Size bytes = ~Size{0};
  /// The most that is live in one phase.
  Size lower_bound = 0;
  bool is_optimal = true;
};

/// Some best packing has every buffer as low as those below it allow. So this stacks the buffers in
/// order of their offsets, lowest first, and drops each order that cannot beat the best so far.
template <int Count>
class Packer {
 public:
  MEMLANE_SMEM_CONSTEXPR Packer(const Needs<Count>& needs, int budget)
      : needs_(needs), budget_(budget) {
    for (int phase = 0; phase != kMaxPhases; ++phase) add_phase(phase);
    for (int phase = 0; phase != phase_count_; ++phase) {
      best_.lower_bound = larger(best_.lower_bound, start_.left[phase]);
    }
    extend(start_, 0, -1, 0);
  }

  MEMLANE_SMEM_CONSTEXPR const Packing<Count>& best() const { return best_; }

 private:
  struct Stacks {
    Size top[kMaxPhases] = {};
    Size left[kMaxPhases] = {};
  };

  /// A phase whose buffers are those of an earlier one adds no constraint.
  MEMLANE_SMEM_CONSTEXPR void add_phase(int phase) {
    for (int known = 0; known != phase_count_; ++known) {
      bool is_covered = true;
      for (int at = 0; at != Count && is_covered; ++at) {
        is_covered = lives(at, known) || (needs_.of[at].phases >> phase & 1U) == 0;
      }
      if (is_covered) return;
    }
    bits_[phase_count_] = 1U << phase;
    for (int at = 0; at != Count; ++at) {
      if (lives(at, phase_count_)) start_.left[phase_count_] += needs_.of[at].bytes;
    }
    ++phase_count_;
  }

  MEMLANE_SMEM_CONSTEXPR bool lives(int buffer, int phase) const {
    return (needs_.of[buffer].phases & bits_[phase]) != 0;
  }

  /// Which to try first: the lowest, then the most aligned, the longest lived and the largest.
  MEMLANE_SMEM_CONSTEXPR bool precedes(int first, int second, const Size* offsets) const {
    const Need& one = needs_.of[first];
    const Need& other = needs_.of[second];
    if (offsets[first] != offsets[second]) return offsets[first] < offsets[second];
    if (one.alignment != other.alignment) return one.alignment > other.alignment;
    if (one.phases != other.phases) return one.phases > other.phases;
    return one.bytes > other.bytes;
  }

  MEMLANE_SMEM_CONSTEXPR void extend(const Stacks& stacks, int depth, int last, Size floor) {
    Size bound = 0;
    for (int phase = 0; phase != phase_count_; ++phase) {
      const Size left = stacks.left[phase];
      bound =
          larger(bound, left != 0 ? larger(stacks.top[phase], floor) + left : stacks.top[phase]);
    }
    if (bound >= best_.bytes) return;
    if (depth == Count) {
      for (int at = 0; at != Count; ++at) best_.offsets[at] = offsets_[at];
      best_.bytes = bound;
      return;
    }
    // The first descent always ends in a packing, whatever the budget.
    budget_ -= Count * (phase_count_ + 3);
    if (Count > kAlwaysOptimal && budget_ < 0 && best_.bytes != ~Size{0}) {
      best_.is_optimal = false;
      return;
    }
    try_each_next(stacks, depth, last, floor);
  }

  MEMLANE_SMEM_CONSTEXPR void try_each_next(const Stacks& stacks, int depth, int last, Size floor) {
    Size offsets[Count] = {};
    int order[Count] = {};
    int candidates = 0;
    for (int at = 0; at != Count; ++at) {
      if (is_placed_[at]) continue;
      for (int phase = 0; phase != phase_count_; ++phase) {
        if (lives(at, phase)) offsets[at] = larger(offsets[at], stacks.top[phase]);
      }
      offsets[at] = round_up(offsets[at], needs_.of[at].alignment);
      // Below the last, or level with it and earlier: that packing comes in another order.
      if (offsets[at] < floor || (last >= 0 && is_swap_of_last(at, last, offsets[at]))) continue;
      int place = candidates++;
      for (; place != 0 && precedes(at, order[place - 1], offsets); --place) {
        order[place] = order[place - 1];
      }
      order[place] = at;
    }
    for (int turn = 0; turn != candidates && best_.is_optimal && best_.bytes != best_.lower_bound;
         ++turn) {
      const int next = order[turn];
      offsets_[next] = offsets[next];
      is_placed_[next] = true;
      extend(with(stacks, next), depth + 1, next, offsets[next]);
      is_placed_[next] = false;
    }
  }

  /// Whether the two never meet, lie level, and `next` would have been tried before `last`.
  MEMLANE_SMEM_CONSTEXPR bool is_swap_of_last(int next, int last, Size offset) {
    offsets_[next] = offset;
    return offset == offsets_[last] && (needs_.of[next].phases & needs_.of[last].phases) == 0 &&
           precedes(next, last, offsets_);
  }

  MEMLANE_SMEM_CONSTEXPR Stacks with(Stacks stacks, int buffer) const {
    for (int phase = 0; phase != phase_count_; ++phase) {
      if (!lives(buffer, phase)) continue;
      stacks.top[phase] = offsets_[buffer] + needs_.of[buffer].bytes;
      stacks.left[phase] -= needs_.of[buffer].bytes;
    }
    return stacks;
  }

  Needs<Count> needs_;
  int budget_;
  unsigned bits_[kMaxPhases] = {};
  int phase_count_ = 0;
  Stacks start_;
  Size offsets_[Count] = {};
  bool is_placed_[Count] = {};
  Packing<Count> best_;
};

template <int Count>
MEMLANE_SMEM_CONSTEXPR Packing<Count> pack(const Needs<Count>& needs, int budget = kSearchBudget) {
  return Packer<Count>(needs, budget).best();
}

}  // namespace memlane::smem::detail
