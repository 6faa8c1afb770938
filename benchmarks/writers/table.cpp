#include "writers/table.hpp"

#include <algorithm>
#include <iomanip>
#include <sstream>

namespace memlane::bench {

void write_table(const std::vector<TableRow>& rows, std::size_t text_columns, std::ostream& out) {
  std::vector<std::size_t> widths;
  for (const TableRow& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t at = 0; at < row.size(); ++at) {
      widths[at] = std::max(widths[at], row[at].size());
    }
  }
  for (const TableRow& row : rows) {
    std::string line;
    for (std::size_t at = 0; at < row.size(); ++at) {
      const std::string padding(widths[at] - row[at].size(), ' ');
      line.append("  ").append(at < text_columns ? row[at] + padding : padding + row[at]);
    }
    out << line.erase(line.find_last_not_of(' ') + 1) << '\n';
  }
}

std::string fixed(std::optional<double> value, int decimals) {
  if (!value) return "-";
  std::ostringstream out;
  out << std::fixed << std::setprecision(decimals) << *value;
  return out.str();
}

}  // namespace memlane::bench
