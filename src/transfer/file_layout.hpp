// Where the ranges of a batch lie in the sequence of bytes that passes through a ring.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "transfer/endpoint.hpp"
#include "transfer/file.hpp"

namespace memlane::detail {

/// A byte's position in the sequence and its offset in its file are equal modulo `File::kBlock`,
/// and no block of the sequence has two extents. So whole blocks can be read straight into a ring.
class FileLayout {
 public:
  struct Range {
    std::size_t position;
    std::size_t bytes;
    Endpoint memory;
    /// In the caller's list.
    std::size_t index;
    /// The sum of the sizes of the ranges before it.
    std::size_t preceding;
  };

  /// Ranges that one system call moves: neighbours in a file, all on the GPU or all on the host.
  struct Extent {
    std::size_t position;
    std::size_t bytes;
    std::size_t file;
    std::uint64_t file_offset;
    bool is_on_gpu;
  };

  /// An extent may span gaps of up to `longest_gap` bytes.
  explicit FileLayout(std::size_t longest_gap) noexcept : longest_gap_(longest_gap) {}

  /// Whether `memory` is on the host, or on the same GPU as the ranges so far.
  [[nodiscard]] bool accepts(const Endpoint& memory) const noexcept {
    return !memory.is_on_gpu() || gpu_ == nullptr || gpu_ == memory.gpu;
  }
  /// `bytes` is not zero.
  void add(std::size_t file, std::uint64_t file_offset, const Endpoint& memory, std::size_t bytes,
           std::size_t index);

  /// Null if all the memory is the host's.
  [[nodiscard]] Gpu* gpu() const noexcept { return gpu_; }
  /// A whole number of blocks.
  [[nodiscard]] std::size_t size() const noexcept;
  /// How many bytes of the ranges lie before `position`.
  [[nodiscard]] std::size_t bytes_before(std::size_t position) const noexcept;
  [[nodiscard]] const std::vector<Extent>& extents() const noexcept { return extents_; }

  /// Each calls `visit(item, position, bytes)` for the items' shares of a part of the sequence.
  template <typename Visit>
  void for_each_range(std::size_t position, std::size_t bytes, Visit visit) const {
    for_each_share(ranges_, position, position + bytes, visit);
  }
  template <typename Visit>
  void for_each_extent(std::size_t position, std::size_t bytes, Visit visit) const {
    for_each_share(extents_, position, position + bytes, visit);
  }

 private:
  template <typename Item, typename Visit>
  static void for_each_share(const std::vector<Item>& items, std::size_t begin, std::size_t end,
                             Visit& visit) {
    auto item = std::partition_point(items.begin(), items.end(), [&](const Item& each) {
      return each.position + each.bytes <= begin;
    });
    for (; item != items.end() && item->position < end; ++item) {
      const std::size_t first = std::max(begin, item->position);
      visit(*item, first, std::min(end, item->position + item->bytes) - first);
    }
  }

  std::size_t longest_gap_;
  Gpu* gpu_ = nullptr;
  std::vector<Range> ranges_;
  std::vector<Extent> extents_;
};

}  // namespace memlane::detail
