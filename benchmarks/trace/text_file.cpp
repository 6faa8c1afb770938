#include "trace/text_file.hpp"

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <string_view>
#include <system_error>

namespace memlane::bench {
namespace {

namespace fs = std::filesystem;

struct CloseGzip {
  void operator()(gzFile file) const noexcept { gzclose(file); }
};

[[noreturn]] void fail(const fs::path& file, const std::string& cause) {
  throw BadTrace(file.string() + ": " + cause);
}

/// zlib passes a file that is not gzipped through as it is.
std::string read_bytes(const fs::path& file) {
  std::error_code error;
  const fs::file_status status = fs::status(file, error);
  if (error) fail(file, error.message());
  if (fs::is_directory(status)) fail(file, "this is a folder; name the traces in it");
  if (!fs::is_regular_file(status)) fail(file, "not a regular file, and it is read more than once");

  const std::unique_ptr<gzFile_s, CloseGzip> in(gzopen(file.c_str(), "rb"));
  if (!in) fail(file, std::generic_category().message(errno));
  std::string bytes;
  std::string chunk(std::size_t{1} << 16, '\0');
  for (int count = 0; (count = gzread(in.get(), chunk.data(), chunk.size())) > 0;) {
    bytes.append(chunk, 0, count);
  }
  int code = Z_OK;
  gzerror(in.get(), &code);
  if (code == Z_OK) return bytes;
  if (code == Z_ERRNO) fail(file, std::generic_category().message(errno));
  const auto line = std::ranges::count(bytes, '\n') + 1;
  throw BadTrace(file.string() + ":" + std::to_string(line) + ": the gzip data is " +
                 (code == Z_BUF_ERROR ? "truncated" : "corrupt"));
}

/// Surrogates are kept as they come: no column that is read can hold one.
std::string from_utf16(const fs::path& file, std::string_view bytes, bool big_endian) {
  if (bytes.size() % 2 != 0) fail(file, "the UTF-16 text is truncated");
  std::string text;
  for (std::size_t at = 0; at < bytes.size(); at += 2) {
    const unsigned high = static_cast<unsigned char>(bytes[big_endian ? at : at + 1]);
    const unsigned unit = high << 8 | static_cast<unsigned char>(bytes[big_endian ? at + 1 : at]);
    if (unit < 0x80) {
      text += static_cast<char>(unit);
      continue;
    }
    if (unit < 0x800) {
      text += static_cast<char>(0xC0 | unit >> 6);
    } else {
      text += static_cast<char>(0xE0 | unit >> 12);
      text += static_cast<char>(0x80 | (unit >> 6 & 0x3F));
    }
    text += static_cast<char>(0x80 | (unit & 0x3F));
  }
  return text;
}

std::string decode(const fs::path& file, std::string bytes) {
  if (bytes.size() < 2) return bytes;
  if (bytes.starts_with("\xFF\xFE") || bytes[1] == '\0') return from_utf16(file, bytes, false);
  if (bytes.starts_with("\xFE\xFF") || bytes[0] == '\0') return from_utf16(file, bytes, true);
  return bytes;
}

}  // namespace

std::string read_text_file(const fs::path& file) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  const std::string decoded = decode(file, read_bytes(file));
  std::string text;
  text.reserve(decoded.size());
  for (std::string_view rest = decoded; !rest.empty();) {
    // Files that were joined carry a mark at each seam.
    if (rest.starts_with(kByteOrderMark)) {
      rest.remove_prefix(kByteOrderMark.size());
      continue;
    }
    text += rest.front() == '\r' ? '\n' : rest.front();
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : 1);
  }
  return text;
}

}  // namespace memlane::bench
