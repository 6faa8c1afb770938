#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory_resource>
#include <string>
#include <string_view>
#include <unordered_map>

#include "recording/format.hpp"
#include "recording/output.hpp"

namespace memlane::detail::recording {

/// The latest part of a recording, and how things stood before it.
class RecentPast {
 public:
  explicit RecentPast(std::size_t bytes) noexcept : capacity_(bytes) {}

  /// A piece is whole records, and sets its own time and context.
  void add(std::string_view piece);
  /// Writes all that follows the `process` record.
  void dump(Output& output) const;

 private:
  struct Held {
    std::uint64_t bytes, alignment, scope, site, thread, stream;
    std::string name;
  };
  struct PoolBefore {
    explicit PoolBefore(std::pmr::memory_resource* nodes) : blocks(nodes) {}

    std::string definition;
    std::uint64_t reserved = 0;
    std::pmr::unordered_map<std::uint64_t, Held> blocks;
  };

  /// Moves the start of the ring past a piece.
  void forget(std::string_view piece);
  [[nodiscard]] PoolBefore& pool_before(std::uint64_t id);

  std::size_t capacity_;
  std::size_t size_ = 0;
  std::deque<std::string> pieces_;

  std::uint64_t time_ns_ = 0;
  std::string labels_;  // The records of scopes and sites.
  std::pmr::unsynchronized_pool_resource nodes_;
  std::map<std::uint64_t, PoolBefore> pools_;
};

}  // namespace memlane::detail::recording
