#include "trace/csv.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>

namespace memlane::bench {
namespace {

using namespace std::string_view_literals;

constexpr std::array kBlanks = {" "sv, "\t"sv, "\u00A0"sv, "\u202F"sv, "\u200B"sv, "\xA0"sv};
constexpr std::array kGroupMarks = {","sv, "."sv, " "sv, "'"sv, "\u00A0"sv, "\u202F"sv, "\u2019"sv};

std::string_view trim(std::string_view text) {
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view blank : kBlanks) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

std::optional<std::uint64_t> parse_digits(std::string_view text) {
  std::uint64_t number = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number);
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

bool CsvReader::next(CsvRow& row) {
  while (!rest_.empty()) {
    if (rest_.front() == '#' && !rest_.substr(1).starts_with(delimiter_)) {
      rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
    }
    read_row(row);
    const bool blank = std::ranges::all_of(row.fields, &std::string::empty);
    if (!blank || row.has_open_quote) return true;
  }
  return false;
}

void CsvReader::read_row(CsvRow& row) {
  row.fields.assign(1, {});
  row.line = line_;
  bool quoted = false;
  while (!rest_.empty()) {
    const char letter = rest_.front();
    rest_.remove_prefix(1);
    if (letter == '\n') ++line_;
    if (letter == '\n' && !quoted) break;
    std::string& field = row.fields.back();
    if (letter == '"' && quoted && rest_.starts_with('"')) {
      field += letter;
      rest_.remove_prefix(1);
    } else if (letter == '"' && (quoted || trim(field).empty())) {
      quoted = !quoted;
    } else if (letter == delimiter_ && !quoted) {
      row.fields.emplace_back();
    } else {
      field += static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    }
  }
  row.has_open_quote = quoted;
  for (std::string& field : row.fields) field = std::string(trim(field));
}

std::optional<std::uint64_t> parse_whole_number(std::string_view text) {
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

}  // namespace memlane::bench
