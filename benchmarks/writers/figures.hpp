// Figures as text.
#pragma once

#include <iomanip>
#include <optional>
#include <sstream>
#include <string>

namespace memlane::bench {

/// A dash for no value.
[[nodiscard]] inline std::string fixed(std::optional<double> value, int decimals) {
  if (!value) return "-";
  std::ostringstream out;
  out << std::fixed << std::setprecision(decimals) << *value;
  return out.str();
}

}  // namespace memlane::bench
