// Reads numbers and times as programs and spreadsheets write them.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace memlane::trace {

/// Reads "1048576", "1048576.0", "1,048,576" or "1.048576e+06". Gives nothing for a fraction, a
/// negative number, an overflow, or "1.000", which may be one or a thousand.
[[nodiscard]] std::optional<std::uint64_t> parse_whole_number(std::string_view text);

/// For a whole number: whether its exponent supplies digits that were not written, as in 1.05E+06.
[[nodiscard]] bool may_be_rounded(std::string_view text);

/// With or without "0x". "(nil)" is 0.
[[nodiscard]] std::optional<std::uint64_t> parse_hexadecimal(std::string_view text);

/// Nanoseconds since midnight, from "23:59:59.999999". The fraction may be missing, or follow a
/// comma or a colon.
[[nodiscard]] std::optional<std::int64_t> parse_time_of_day(std::string_view text);

}  // namespace memlane::trace
