#include "trace/formats/wording.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>

namespace memlane::trace {
namespace {

/// 0 if the text does not start with a well-formed character.
std::size_t first_character_bytes(std::string_view text) {
  constexpr std::array<char32_t, 5> kLeast = {0, 0, 0x80, 0x800, 0x10000};
  const auto lead = static_cast<unsigned char>(text.front());
  const std::size_t length = std::countl_one(lead);
  if (length == 0) return 1;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  char32_t code = lead & 0x7F >> length;
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xC0) != 0x80) return 0;
    code = code << 6 | (next & 0x3F);
  }
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code < kLeast[length] || code > 0x10FFFF || surrogate ? 0 : length;
}

}  // namespace

std::string valid_utf8(std::string_view text) {
  std::string valid;
  while (!text.empty()) {
    const std::size_t length = first_character_bytes(text);
    valid += length == 0 ? "\uFFFD" : text.substr(0, length);
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return valid;
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t kLongest = 40;
  std::size_t length = 0;
  while (length < std::min(text.size(), kLongest)) {
    length += std::max(first_character_bytes(text.substr(length)), std::size_t{1});
  }
  std::string quoted = "'";
  for (const char letter : valid_utf8(text.substr(0, length))) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool high_control = quoted.back() == '\xC2' && byte < 0xA0;
    if (high_control) quoted.pop_back();
    quoted += byte < ' ' || byte == 0x7F || high_control ? '?' : letter;
  }
  return quoted.append(text.size() > length ? "...'" : "'");
}

std::string hexadecimal(std::uint64_t number) {
  std::array<char, 18> text = {'0', 'x'};
  return {text.data(), std::to_chars(text.data() + 2, text.data() + text.size(), number, 16).ptr};
}

std::string counted(std::uint64_t count, std::string_view noun) {
  return std::to_string(count).append(" ").append(noun).append(count == 1 ? "" : "s");
}

}  // namespace memlane::trace
