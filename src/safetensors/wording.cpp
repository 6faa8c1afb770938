#include "safetensors/wording.hpp"

#include <system_error>

#include <memlane/error.hpp>

#include "base/message.hpp"

namespace memlane::safetensors {
namespace {

/// Real names are a third as long.
constexpr std::size_t kLongestShown = 300;

/// Whether `text` starts with one of U+0080 to U+009F.
bool starts_with_upper_control(std::string_view text) noexcept {
  return text.size() >= 2 && text[0] == '\xc2' && (text[1] & 0xe0) == 0x80;
}

std::string escape_all(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string shown = detail::escape(text);
  for (std::size_t at = 0; at < shown.size(); ++at) {
    if (!starts_with_upper_control(std::string_view(shown).substr(at))) continue;
    const auto code = static_cast<unsigned char>(shown[at + 1]);
    shown.replace(at, 2, {'\\', 'x', kDigits[code / 16], kDigits[code % 16]});
  }
  return shown;
}

}  // namespace

std::string show_text(std::string_view text) {
  const char* end = text.size() > kLongestShown ? "'..." : "'";
  return '\'' + escape_all(text.substr(0, kLongestShown)) + end;
}

std::string show_path(const std::filesystem::path& path) {
  return '\'' + escape_all(path.native()) + '\'';
}

std::string show_tensor(std::string_view name) { return "tensor " + show_text(name); }

std::string show_form(std::string_view dtype, std::span<const std::size_t> shape) {
  std::string text = std::string(dtype) + '[';
  for (const std::size_t extent : shape) {
    if (text.back() != '[') text += ", ";
    text += std::to_string(extent);
  }
  return text + ']';
}

bool has_control_character(std::string_view text) noexcept {
  for (; !text.empty(); text.remove_prefix(1)) {
    const auto byte = static_cast<unsigned char>(text.front());
    if (byte < 0x20 || byte == 0x7f || starts_with_upper_control(text)) return true;
  }
  return false;
}

void throw_file_error(const char* action, const std::filesystem::path& path, int code) {
  const std::error_code error(code, std::generic_category());
  throw FileError(std::string("cannot ") + action + " " + show_path(path) + ": " + error.message(),
                  error);
}

}  // namespace memlane::safetensors
