#include "trace/formats/lines.hpp"

#include <iconv.h>

#include <limits>

#include "trace/limits.hpp"

namespace memlane::trace {
namespace {

class FromUtf16 final : public ByteSource {
 public:
  FromUtf16(Input& input, const char* encoding) : input_(&input) {
    const iconv_t opened = iconv_open("UTF-8", encoding);
    if (reinterpret_cast<std::intptr_t>(opened) == -1) {
      throw Flaw("this system cannot decode UTF-16; save the file as UTF-8");
    }
    converter_.reset(opened);
  }

  std::size_t read(std::span<char> into) override {
    const std::string_view bytes = input_->peek(4);  // The longest character.
    if (bytes.empty()) return 0;
    if (bytes.size() == 1) throw Flaw("the UTF-16 text is truncated");
    char* in = const_cast<char*>(bytes.data());
    char* out = into.data();
    std::size_t unread = bytes.size();
    std::size_t room = into.size();
    iconv(converter_.get(), &in, &unread, &out, &room);
    if (unread == bytes.size()) {  // Half of a surrogate pair, which no column that is read holds.
      *out++ = '?';
      unread -= 2;
    }
    input_->skip(bytes.size() - unread);
    return out - into.data();
  }
  [[nodiscard]] std::uint64_t stored_bytes() const override { return input_->offset(); }

 private:
  Input* input_;
  std::unique_ptr<void, int (*)(iconv_t)> converter_{nullptr, iconv_close};
};

}  // namespace

LineReader::LineReader(Input& input) : input_(&input) {
  const std::string_view start = input.peek(2);
  if (start.size() < 2) return;
  const bool little = start.starts_with("\xFF\xFE") || (start[0] != '\0' && start[1] == '\0');
  const bool big = start.starts_with("\xFE\xFF") || (start[0] == '\0' && start[1] != '\0');
  if (!little && !big) return;
  decoder_ = std::make_unique<FromUtf16>(input, big ? "UTF-16BE" : "UTF-16LE");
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
