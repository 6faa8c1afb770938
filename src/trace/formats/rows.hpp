// Splits delimited text into fields, and finds them by their column's name.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "trace/formats/lines.hpp"

namespace memlane::trace {

/// `lower` is in lower case.
[[nodiscard]] bool same_word(std::string_view text, std::string_view lower) noexcept;

class Row {
 public:
  /// False if the text ends inside a quoted field. `text` outlives the use of the fields.
  bool split(std::string_view text, char delimiter);

  /// Unquoted and trimmed, without the empty ones at the end.
  [[nodiscard]] std::span<const std::string_view> fields() const noexcept { return fields_; }
  /// The number of fields, with those empty ones.
  [[nodiscard]] std::size_t width() const noexcept { return width_; }
  [[nodiscard]] std::size_t count(std::string_view word) const noexcept;

 private:
  std::vector<std::string_view> fields_;
  std::size_t width_ = 0;
};

/// The rows below a header.
class Table {
 public:
  /// Throws `Flaw` unless `header` has each of the first `required` of `columns` once. A column is
  /// then named by its index in `columns`, which outlives the table.
  Table(LineReader& lines, char delimiter, const Row& header,
        std::span<const std::string_view> columns, std::size_t required);

  /// Moves to the next row that is not blank, a "#" comment or the header again. False at the end.
  bool next();
  /// Makes a line that was read already the current row.
  void adopt(std::string_view line);

  /// Empty if the row or the table has none.
  [[nodiscard]] std::string_view find(std::size_t column) const noexcept;
  /// These throw `Flaw` if there is no such value.
  [[nodiscard]] std::string_view text(std::size_t column) const;
  [[nodiscard]] std::uint64_t number(std::size_t column) const;
  [[nodiscard]] std::uint64_t handle(std::size_t column) const;

  /// Where the row starts.
  [[nodiscard]] std::uint32_t line() const noexcept { return line_; }
  [[nodiscard]] bool is_cut_off() const noexcept { return lines_->lacks_end(); }

 private:
  void join_quoted_lines(std::string_view first);
  /// For a line that starts with "#".
  bool is_comment(std::string_view line);

  LineReader* lines_;
  char delimiter_;
  std::span<const std::string_view> columns_;
  std::size_t width_;
  std::vector<std::size_t> positions_;
  std::vector<std::string> header_;
  Row row_;
  std::string joined_;
  std::uint32_t line_;
};

}  // namespace memlane::trace
