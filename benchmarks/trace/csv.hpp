// Splits delimited text into rows, and reads numbers as spreadsheets write them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace memlane::bench {

struct CsvRow {
  std::vector<std::string> fields;  ///< Unquoted, trimmed and in lower case.
  std::uint32_t line = 0;           ///< Where the row starts.
  bool has_open_quote = false;      ///< The text ended inside a quoted field.
};

class CsvReader {
 public:
  /// `text` has "\n" for line ends, and outlives the reader.
  CsvReader(std::string_view text, char delimiter, std::uint32_t first_line = 1)
      : rest_(text), delimiter_(delimiter), line_(first_line) {}

  /// Reads the next row that is neither blank nor a "#" comment. False at the end.
  bool next(CsvRow& row);

 private:
  void read_row(CsvRow& row);

  std::string_view rest_;
  char delimiter_;
  std::uint32_t line_;
};

/// Reads "1048576", "1048576.0", "1,048,576" or "1.048576e+06". Gives nothing for a fraction, a
/// negative number, an overflow, or "1.000", which may be one or a thousand.
[[nodiscard]] std::optional<std::uint64_t> parse_whole_number(std::string_view text);

}  // namespace memlane::bench
