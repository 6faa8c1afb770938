#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>

#include "recording/format.hpp"
#include "recording/output.hpp"

namespace memlane::detail::recording {

/// The latest part of a recording, and how things stood before it.
class RecentPast {
 public:
  explicit RecentPast(std::size_t bytes) : capacity_(bytes) {}

  [[nodiscard]] std::size_t capacity() const noexcept { return capacity_; }

  /// A piece is whole records, and sets its own time and context.
  void add(std::string_view piece);
  /// Writes all that follows the `process` record.
  void dump(Output& output) const;

 private:
  struct Facts {
    std::uint64_t bytes, alignment, scope, site, thread, stream;
  };
  struct Held {
    Facts facts;
    std::string name;
  };
  struct PoolBefore {
    std::string definition;
    std::uint64_t reserved = 0;
    std::unordered_map<std::uint64_t, Held> blocks;
  };
  /// Most blocks are freed within the piece that allocates them, and so never enter a map.
  struct Young {
    PoolBefore* pool;  ///< Null for none.
    std::uint64_t address;
    Facts facts;
    std::string_view name;
  };
  static constexpr unsigned kYoungBits = 9;

  /// Moves the start of the ring past a piece.
  void forget(std::string_view piece);
  void apply(const Record& event, PoolBefore& pool);
  static void settle(Young& young);
  void settle_all();

  std::size_t capacity_;
  std::size_t size_ = 0;
  std::deque<std::string> pieces_;

  std::uint64_t time_ns_ = 0;
  std::string labels_;  // The records of scopes and sites.
  std::array<Young, std::size_t{1} << kYoungBits> young_{};
  std::map<std::uint64_t, PoolBefore> pools_;
};

}  // namespace memlane::detail::recording
