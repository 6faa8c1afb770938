// A list of work that forgets what has ended.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

namespace memlane::python {

/// An `Entry` has `ready()`. Adding one takes constant time on average. Guarded by the GIL.
template <typename Entry>
class Unfinished {
 public:
  void add(Entry entry) {
    if (entries_.size() >= next_sweep_) sweep();
    entries_.push_back(std::move(entry));
  }

  [[nodiscard]] bool any() {
    while (!entries_.empty() && entries_.back().ready()) entries_.pop_back();
    return !entries_.empty();
  }

  /// A copy, so that the caller may give up the GIL while it goes through them.
  [[nodiscard]] std::vector<Entry> list() {
    sweep();
    return entries_;
  }

 private:
  void sweep() {
    std::erase_if(entries_, [](const Entry& entry) { return entry.ready(); });
    next_sweep_ = 2 * entries_.size() + 1;
  }

  std::vector<Entry> entries_;
  std::size_t next_sweep_ = 1;
};

}  // namespace memlane::python
