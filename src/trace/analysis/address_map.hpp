// Which addresses are in use, and by whom, in a few hundred rows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

namespace memlane::trace {

/// Lays the ranges that were ever used end to end, since they may lie terabytes apart.
class AddressAxis {
 public:
  void include(std::uint64_t address, std::uint64_t bytes);
  /// Ends the calls of `include`, and must come before the calls below.
  void close();

  [[nodiscard]] std::uint64_t length() const { return length_; }
  /// For an address that was included.
  [[nodiscard]] std::uint64_t offset_of(std::uint64_t address) const;
  [[nodiscard]] std::uint64_t address_at(std::uint64_t offset) const;

 private:
  struct Run {
    std::uint64_t address = 0;
    std::uint64_t offset = 0;
  };

  void merge(std::uint64_t first, std::uint64_t end);

  std::map<std::uint64_t, std::uint64_t> ends_;  // By start.
  std::uint64_t widest_kept_gap_ = 4096;
  std::vector<Run> runs_;
  std::uint64_t length_ = 0;
};

/// Counts each layer's live bytes in each row. A change takes the same time for any size of block.
class AddressRows {
 public:
  AddressRows(std::uint64_t length, std::size_t most_rows, std::size_t layers);

  [[nodiscard]] std::size_t rows() const { return rows_; }
  [[nodiscard]] std::uint64_t row_bytes() const { return row_bytes_; }

  /// `sign` is 1 for an allocation and -1 for a free.
  void change(std::size_t layer, std::uint64_t offset, std::uint64_t bytes, int sign);
  /// Appends a cell for each row: 0 if it is mostly free, else one more than its fullest layer.
  void append_column(std::vector<std::uint8_t>& cells) const;

 private:
  /// A layer's bytes in a row are `part`, and a whole row for each of the `starts` so far.
  struct Count {
    std::uint64_t part = 0;
    std::int64_t starts = 0;
  };

  std::uint64_t length_;
  std::uint64_t row_bytes_;
  std::size_t rows_;
  std::size_t layers_;
  std::vector<Count> counts_;
};

}  // namespace memlane::trace
