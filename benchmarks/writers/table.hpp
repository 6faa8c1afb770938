// Text in aligned columns.
#pragma once

#include <cstddef>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

namespace memlane::bench {

using TableRow = std::vector<std::string>;

/// The first `text_columns` are aligned left, the rest right. Rows may differ in length.
void write_table(const std::vector<TableRow>& rows, std::size_t text_columns, std::ostream& out);

/// A dash for no value.
[[nodiscard]] std::string fixed(std::optional<double> value, int decimals);

}  // namespace memlane::bench
