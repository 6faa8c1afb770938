// Memory that serves only the requests routed to it, each stream from segments of its own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <memlane/detail/framework.hpp>

#include "framework/free_ranges.hpp"
#include "pool/pause.hpp"

namespace memlane::detail::framework {

/// The blocks of one stream and one size class.
struct Shelf {
  struct Segment {
    std::size_t size;
    int number;
  };

  NativeStream stream = nullptr;
  bool is_small = false;
  FreeRanges free;
  std::map<Address, Segment> segments;
  Address newest_end = 0;
  /// One of its own keeps the segments of a shelf next to each other.
  std::optional<Arena> arena;
};

/// It only keeps the books: its owner obtains and returns the segments, and holds a lock.
class PrivatePool {
 public:
  /// Tells streams apart, and then small from large.
  using ShelfKey = std::pair<std::uint64_t, bool>;
  using Shelves = std::map<ShelfKey, Shelf>;

  PrivatePool(PoolId id, bool joins_segments, SegmentSource source) noexcept
      : id_(std::move(id)), joins_segments_(joins_segments), source_(std::move(source)) {}

  [[nodiscard]] const PoolId& id() const noexcept { return id_; }
  /// Empty unless the user gave one.
  [[nodiscard]] const SegmentSource& source() const noexcept { return source_; }
  [[nodiscard]] bool is_empty() const noexcept { return shelves_.empty(); }
  [[nodiscard]] Shelves& shelves() noexcept { return shelves_; }

  /// It stays until `remove_free_segments` finds it empty.
  [[nodiscard]] Shelf& shelf(ShelfKey key, NativeStream stream);
  /// A block of at least `size` bytes, if there is room that is not paused. It is for the
  /// calling thread's scope.
  [[nodiscard]] std::optional<Range> take(ShelfKey key, std::size_t size);
  /// The block is free once all that `streams` have queued so far is over.
  void put(ShelfKey key, Range block, std::vector<Stream> streams);
  /// Frees the blocks whose other users are done. It is legal during a capture.
  void settle() noexcept;
  /// Adds what the other freed blocks wait for.
  void list_fences(std::vector<Event>& fences) const;

  /// The segment to get for a block that did not fit. `extend` counts on its coming right after the
  /// newest one.
  [[nodiscard]] std::size_t segment_size_for(const Shelf& shelf, std::size_t size,
                                             bool extend) const;
  void add_segment(Shelf& shelf, Range segment);
  [[nodiscard]] std::vector<SegmentInfo> remove_free_segments();
  /// With no blocks in them. Joined segments are listed as one.
  void list_segments(std::vector<SegmentInfo>& segments) const;
  [[nodiscard]] const Sublets& sublets() const noexcept { return sublets_; }

  int users = 0;
  bool lends = false;
  bool splits = true;

 private:
  struct Held {
    ShelfKey key;
    Range block;
    std::vector<Stream> unfenced;  ///< They were being captured, so no event could be recorded yet.
    std::vector<Event> fences;
  };

  /// Whether a segment at `start` is to be used as one with the segment before it.
  [[nodiscard]] bool joins(const Shelf& shelf, Address start) const noexcept;
  [[nodiscard]] static bool is_over(Held& held) noexcept;

  const PoolId id_;
  const bool joins_segments_;
  const SegmentSource source_;
  Shelves shelves_;
  int segments_added_ = 0;
  std::vector<Held> held_;
  Sublets sublets_;
};

}  // namespace memlane::detail::framework
