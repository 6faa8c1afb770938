// Puts a file's own text and numbers into messages.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace memlane::trace {

/// With U+FFFD for each byte that is not part of a well-formed character.
[[nodiscard]] std::string valid_utf8(std::string_view text);

/// The start of `text` in single quotes, as valid UTF-8 with "?" for control characters.
[[nodiscard]] std::string excerpt(std::string_view text);

[[nodiscard]] std::string hexadecimal(std::uint64_t number);

/// "1 block" or "2 blocks".
[[nodiscard]] std::string counted(std::uint64_t count, std::string_view noun);

}  // namespace memlane::trace
