#include "trace/formats/numbers.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <string>

namespace memlane::trace {
namespace {

constexpr std::array<std::string_view, 7> kGroupMarks = {",",      ".",      " ",     "'",
                                                         "\u00A0", "\u202F", "\u2019"};

std::optional<std::uint64_t> parse_digits(std::string_view text, int base = 10) {
  std::uint64_t number = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number, base);
  if (error != std::errc() || stop != end) return std::nullopt;
  return number;
}

std::optional<std::uint64_t> parse_grouped(std::string_view text, std::string_view mark) {
  const std::size_t first = text.find(mark);
  if (first == 0 || first > 3 || text.front() == '0') return std::nullopt;
  std::string digits(text.substr(0, first));
  text.remove_prefix(first);
  if (text == ".000" || text == ",000") return std::nullopt;
  for (; !text.empty(); text.remove_prefix(mark.size() + 3)) {
    if (!text.starts_with(mark) || text.size() < mark.size() + 3) return std::nullopt;
    digits += text.substr(mark.size(), 3);
  }
  return parse_digits(digits);
}

/// Shifts the digits as text, since a double would round a large number.
std::optional<std::uint64_t> parse_scientific(std::string_view text) {
  constexpr std::size_t kMostDigits = 20;
  const std::size_t letter = text.find_first_of("eE");
  if (letter == 0 || letter == std::string_view::npos) return std::nullopt;
  const bool has_sign = text.substr(letter + 1).starts_with('+');
  const auto exponent = parse_digits(text.substr(letter + (has_sign ? 2 : 1)));
  if (!exponent || *exponent > kMostDigits) return std::nullopt;
  std::string digits(text.substr(0, letter));
  const std::size_t point = std::min(digits.find_first_of(".,"), digits.size());
  digits.erase(point, 1);
  if (digits.find_first_not_of('0', point + *exponent) != std::string::npos) return std::nullopt;
  digits.resize(point + *exponent, '0');
  return parse_digits(digits);
}

}  // namespace

std::optional<std::uint64_t> parse_whole_number(std::string_view text) {
  if (const auto number = parse_digits(text)) return number;
  if (text.starts_with('+')) text.remove_prefix(1);
  for (const std::string_view zeros : {".0", ",0", ".00", ",00"}) {
    if (text.ends_with(zeros)) {
      text.remove_suffix(zeros.size());
      break;
    }
  }
  if (const auto number = parse_digits(text)) return number;
  for (const std::string_view mark : kGroupMarks) {
    if (const auto number = parse_grouped(text, mark)) return number;
  }
  return parse_scientific(text);
}

bool may_be_rounded(std::string_view text) {
  const auto number = parse_scientific(text.substr(text.starts_with('+') ? 1 : 0));
  if (!number) return false;
  const auto written = std::ranges::count_if(text.substr(0, text.find_first_of("eE")),
                                             [](char each) { return each >= '0' && each <= '9'; });
  return written < std::ssize(std::to_string(*number));
}

std::optional<std::uint64_t> parse_hexadecimal(std::string_view text) {
  if (text.starts_with("0x") || text.starts_with("0X")) return parse_digits(text.substr(2), 16);
  if (text == "(nil)" || text == "(NIL)" || text == "(Nil)") return 0;
  return parse_digits(text, 16);
}

std::optional<std::int64_t> parse_time_of_day(std::string_view text) {
  constexpr std::size_t kFractionDigits = 9;
  std::int64_t time = 0;
  for (const unsigned most : {23, 59, 60}) {
    const std::size_t length = std::min(text.find_first_of(most == 60 ? ":.," : ":"), text.size());
    const auto part = parse_digits(text.substr(0, length));
    if (!part || *part > most) return std::nullopt;
    time = time * 60 + static_cast<std::int64_t>(*part);
    text.remove_prefix(std::min(length + 1, text.size()));
  }
  for (std::size_t at = 0; at < std::max(kFractionDigits, text.size()); ++at) {
    const char digit = at < text.size() ? text[at] : '0';
    if (digit < '0' || digit > '9') return std::nullopt;
    if (at < kFractionDigits) time = time * 10 + (digit - '0');
  }
  return time;
}

}  // namespace memlane::trace
