#include "trace/formats/lines.hpp"

#include <algorithm>
#include <limits>

#include "trace/limits.hpp"

namespace memlane::trace {
namespace {

/// Surrogates are kept as they come: no column that is read can hold one.
class FromUtf16 final : public ByteSource {
 public:
  FromUtf16(Input& input, bool big_endian) : input_(&input), high_(big_endian ? 0 : 1) {}

  std::size_t read(std::span<char> into) override {
    const std::string_view bytes = input_->peek(2);
    if (bytes.size() == 1) throw Flaw("the UTF-16 text is truncated");
    const std::size_t units = std::min(bytes.size() / 2, into.size() / 3);
    char* out = into.data();
    for (std::size_t at = 0; at < 2 * units; at += 2) {
      const unsigned unit = static_cast<unsigned char>(bytes[at + high_]) << 8 |
                            static_cast<unsigned char>(bytes[at + 1 - high_]);
      if (unit >= 0x800) {
        *out++ = static_cast<char>(0xE0 | unit >> 12);
        *out++ = static_cast<char>(0x80 | (unit >> 6 & 0x3F));
      } else if (unit >= 0x80) {
        *out++ = static_cast<char>(0xC0 | unit >> 6);
      }
      *out++ = static_cast<char>(unit < 0x80 ? unit : 0x80 | (unit & 0x3F));
    }
    input_->skip(2 * units);
    return out - into.data();
  }
  [[nodiscard]] std::uint64_t stored_bytes() const override { return input_->offset(); }

 private:
  Input* input_;
  std::size_t high_;
};

}  // namespace

LineReader::LineReader(Input& input) : input_(&input) {
  const std::string_view start = input.peek(2);
  if (start.size() < 2) return;
  const bool little = start.starts_with("\xFF\xFE") || (start[0] != '\0' && start[1] == '\0');
  const bool big = start.starts_with("\xFE\xFF") || (start[0] == '\0' && start[1] != '\0');
  if (!little && !big) return;
  decoder_ = std::make_unique<FromUtf16>(input, big);
  input_ = &decoded_.emplace(*decoder_);
}

std::optional<std::string_view> LineReader::next() {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (number_ == std::numeric_limits<std::uint32_t>::max()) throw Flaw("too many lines");
  ++number_;
  if (after_return_ && input_->peek(1).starts_with('\n')) input_->skip(1);
  std::string_view text = input_->peek(1);
  if (text.empty()) return std::nullopt;

  std::size_t length = 0;
  while (length < text.size() && length <= kMostLineBytes) {
    while (length < text.size() && text[length] != '\n' && text[length] != '\r') ++length;
    if (length < text.size()) break;
    text = input_->peek(length + 1);
  }
  if (length > kMostLineBytes) {
    throw Flaw("the line is longer than the limit of " + std::to_string(kMostLineBytes >> 20) +
               " MiB");
  }
  lacks_end_ = length == text.size();
  after_return_ = !lacks_end_ && text[length] == '\r';
  input_->skip(lacks_end_ ? length : length + 1);
  text = text.substr(0, length);
  // Files that were joined carry a mark at each seam.
  while (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  return text;
}

}  // namespace memlane::trace
