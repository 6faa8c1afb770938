#include "trace/analysis/picture.hpp"

#include <algorithm>
#include <utility>

#include "trace/analysis/address_map.hpp"

namespace memlane::trace {
namespace {

// About as many as a chart has pixels.
constexpr std::size_t kMostColumns = 1500;
constexpr std::size_t kMostRows = 320;

/// The moment at which each column ends. A file with no events of its own has one column.
std::vector<std::size_t> column_ends(const PoolTrace& pool) {
  const std::size_t events = pool.events.size() - pool.inherited;
  const std::size_t columns = std::clamp<std::size_t>(events, 1, kMostColumns);
  std::vector<std::size_t> ends;
  for (std::size_t column = 1; column <= columns; ++column) {
    ends.push_back(pool.inherited + events * column / columns);
  }
  return ends;
}

int sign_of(const Event& event) {
  if (event.action == Action::allocate) return 1;
  return event.action == Action::free ? -1 : 0;
}

std::uint64_t change_by(const PoolTrace& pool, const Event& event) {
  const int sign = sign_of(event);
  return sign == 0 ? 0 : static_cast<std::uint64_t>(sign) * pool.blocks[event.block].bytes;
}

std::vector<std::size_t> fullest_moments(const PoolTrace& pool) {
  std::vector<std::size_t> moments;
  std::uint64_t live = 0;
  std::size_t done = 0;
  for (const std::size_t end : column_ends(pool)) {
    std::pair<std::uint64_t, std::size_t> fullest;
    while (done < end) {
      live += change_by(pool, pool.events[done++]);
      fullest = std::max(fullest, {live, done});
    }
    moments.push_back(fullest.second);
  }
  return moments;
}

std::size_t layer_of(const Block& block, const Labels& labels, std::span<const Layer> layers) {
  const std::uint32_t owner = labels.owner_of(block.origin);
  const auto found = std::find_if(layers.begin(), layers.end(), [&](const Layer& layer) {
    return layer.block_bytes != 0 ? layer.block_bytes == block.bytes : layer.owner == owner;
  });
  return static_cast<std::size_t>(found - layers.begin());
}

AddressAxis axis_of(const PoolTrace& pool, std::span<const std::uint64_t> addresses) {
  AddressAxis axis;
  for (const Segment& segment : pool.segments) axis.include(segment.address, segment.bytes);
  for (std::size_t block = 0; block < addresses.size(); ++block) {
    axis.include(addresses[block], pool.blocks[block].bytes);
  }
  axis.close();
  return axis;
}

}  // namespace

Picture draw(const PoolTrace& pool, const Labels& labels, std::span<const Layer> layers,
             std::span<const std::uint64_t> addresses) {
  Picture picture;
  picture.moments = fullest_moments(pool);
  picture.layers.resize(layers.size() + 1);

  const AddressAxis axis = axis_of(pool, addresses);
  const bool mapped = !addresses.empty() && axis.length() > 0;
  AddressRows rows(axis.length(), kMostRows, picture.layers.size());
  picture.row_bytes = rows.row_bytes();
  for (std::size_t row = 0; mapped && row < rows.rows(); ++row) {
    picture.row_addresses.push_back(axis.address_at(row * rows.row_bytes()));
  }

  std::vector<std::uint64_t> live(picture.layers.size());
  std::size_t done = 0;
  for (const std::size_t moment : picture.moments) {
    for (; done < moment; ++done) {
      const Event& event = pool.events[done];
      if (sign_of(event) == 0) continue;
      const Block& block = pool.blocks[event.block];
      const std::size_t layer = layer_of(block, labels, layers);
      live[layer] += change_by(pool, event);
      if (mapped) {
        rows.change(layer, axis.offset_of(addresses[event.block]), block.bytes, sign_of(event));
      }
    }
    for (std::size_t layer = 0; layer < live.size(); ++layer) {
      picture.layers[layer].push_back(live[layer]);
    }
    if (mapped) rows.append_column(picture.cells);
  }
  return picture;
}

std::vector<std::uint64_t> highest_by_column(const PoolTrace& pool,
                                             std::span<const Reservation> reserved) {
  std::vector<std::uint64_t> columns;
  if (reserved.empty()) return columns;
  std::uint64_t now = 0;
  auto next = reserved.begin();
  for (const std::size_t end : column_ends(pool)) {
    std::uint64_t highest = now;
    const bool is_last = end == pool.events.size();
    for (; next != reserved.end() && (is_last || next->event < end); ++next) {
      now = next->bytes;
      highest = std::max(highest, now);
    }
    columns.push_back(highest);
  }
  return columns;
}

}  // namespace memlane::trace
