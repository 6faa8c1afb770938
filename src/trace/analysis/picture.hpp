// A pool's whole history in a bounded number of columns, for the report's charts.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "trace/analysis/labels.hpp"
#include "trace/model.hpp"

namespace memlane::trace {

/// Each column stands for an equal run of events, and shows the moment of that run at which most
/// was live, so no peak is lost.
struct Picture {
  std::vector<std::size_t> moments;
  /// For each layer, its live bytes in each column.
  std::vector<std::vector<std::uint64_t>> layers;

  /// The map of addresses, column by column; see `AddressRows`. Empty without addresses.
  std::vector<std::uint8_t> cells;
  std::vector<std::uint64_t> row_addresses;
  std::uint64_t row_bytes = 0;
};

/// The blocks of one owner or, with `block_bytes`, of one size.
struct Layer {
  std::uint32_t owner = 0;
  std::uint64_t block_bytes = 0;
};

/// A block is in the first of `layers` that takes it, or else in one more layer after them.
/// `addresses` has one for each block, or is empty.
[[nodiscard]] Picture draw(const PoolTrace& pool, const Labels& labels,
                           std::span<const Layer> layers, std::span<const std::uint64_t> addresses);

/// The most that was reserved in each column of the pool's picture.
[[nodiscard]] std::vector<std::uint64_t> highest_by_column(const PoolTrace& pool,
                                                           std::span<const Reservation> reserved);

}  // namespace memlane::trace
