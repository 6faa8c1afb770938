#include "trace/analysis/address_map.hpp"

#include <algorithm>
#include <limits>
#include <utility>

namespace memlane::trace {
namespace {

// Beyond so many runs, the narrowest gaps between them are kept on the axis.
constexpr std::size_t kMostRuns = 16'384;
// A row is drawn as used if at least one part in so many is.
constexpr std::uint64_t kLeastShare = 3;

}  // namespace

void AddressAxis::include(std::uint64_t address, std::uint64_t bytes) {
  merge(address, address + std::min(bytes, std::numeric_limits<std::uint64_t>::max() - address));
  while (ends_.size() > kMostRuns) {
    widest_kept_gap_ *= 2;
    for (const auto& [first, end] : std::exchange(ends_, {})) merge(first, end);
  }
}

void AddressAxis::merge(std::uint64_t first, std::uint64_t end) {
  const auto near = [this](std::uint64_t low_end, std::uint64_t high_first) {
    return high_first <= low_end || high_first - low_end <= widest_kept_gap_;
  };
  auto next = ends_.upper_bound(first);
  const bool joins = next != ends_.begin() && near(std::prev(next)->second, first);
  std::uint64_t& run_end = (joins ? std::prev(next) : ends_.emplace_hint(next, first, end))->second;
  run_end = std::max(run_end, end);
  for (; next != ends_.end() && near(run_end, next->first); next = ends_.erase(next)) {
    run_end = std::max(run_end, next->second);
  }
}

void AddressAxis::close() {
  for (const auto& [first, end] : std::exchange(ends_, {})) {
    runs_.push_back({first, length_});
    length_ += end - first;
  }
}

std::uint64_t AddressAxis::offset_of(std::uint64_t address) const {
  const Run& run = *std::prev(std::partition_point(
      runs_.begin(), runs_.end(), [address](const Run& each) { return each.address <= address; }));
  return run.offset + (address - run.address);
}

std::uint64_t AddressAxis::address_at(std::uint64_t offset) const {
  const Run& run = *std::prev(std::partition_point(
      runs_.begin(), runs_.end(), [offset](const Run& each) { return each.offset <= offset; }));
  return run.address + (offset - run.offset);
}

AddressRows::AddressRows(std::uint64_t length, std::size_t most_rows, std::size_t layers)
    : length_(length),
      row_bytes_(length / most_rows + 1),
      rows_(length / row_bytes_ + 1),
      layers_(layers),
      counts_(rows_ * layers) {}

void AddressRows::change(std::size_t layer, std::uint64_t offset, std::uint64_t bytes, int sign) {
  // A block is all that lies after its start, less all that lies after its end.
  const auto add_from = [&](std::uint64_t edge, std::int64_t weight) {
    Count& count = counts_[edge / row_bytes_ * layers_ + layer];
    count.starts += weight;
    // Unsigned, because the parts of very many blocks may wrap before they cancel.
    count.part -= static_cast<std::uint64_t>(weight) * (edge % row_bytes_);
  };
  add_from(offset, sign);
  add_from(offset + std::min(bytes, length_ - offset), -sign);
}

void AddressRows::append_column(std::vector<std::uint8_t>& cells) const {
  std::vector<std::int64_t> whole_rows(layers_);
  for (std::size_t row = 0; row < rows_; ++row) {
    std::uint64_t used = 0;
    std::pair<std::uint64_t, std::size_t> fullest;
    for (std::size_t layer = 0; layer < layers_; ++layer) {
      const Count& count = counts_[row * layers_ + layer];
      whole_rows[layer] += count.starts;
      const auto bytes = static_cast<std::uint64_t>(whole_rows[layer]) * row_bytes_ + count.part;
      used += bytes;
      fullest = std::max(fullest, {bytes, layer});
    }
    cells.push_back(
        static_cast<std::uint8_t>(used * kLeastShare >= row_bytes_ ? fullest.second + 1 : 0));
  }
}

}  // namespace memlane::trace
