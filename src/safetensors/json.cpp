#include "safetensors/json.hpp"

#include <stdexcept>

#include <nlohmann/json.hpp>

#include "safetensors/wording.hpp"

namespace memlane::safetensors {
namespace {

/// A header needs three levels. The rest is for members that other programs add.
constexpr std::size_t kMostJsonDepth = 64;

/// The library's SAX interface.
class JsonEvents {
 public:
  using Kind = JsonValue::Kind;

  JsonEvents(const char* what, JsonVisitor& visitor) noexcept : what_(what), visitor_(visitor) {}

  bool null() { return give({Kind::null}); }
  bool boolean(bool /*value*/) { return give({Kind::other}); }
  bool number_integer(std::int64_t /*negative*/) { return give({Kind::other}); }
  bool number_unsigned(std::uint64_t value) { return give({Kind::size, value}); }
  bool number_float(double /*value*/, const std::string& /*text*/) { return give({Kind::other}); }
  bool string(const std::string& text) { return give({Kind::text, 0, text}); }
  bool binary(const nlohmann::json::binary_t& /*bytes*/) { return give({Kind::other}); }
  bool start_object(std::size_t /*count*/) { return open(Kind::object); }
  bool start_array(std::size_t /*count*/) { return open(Kind::array); }
  bool end_object() { return end_array(); }
  bool end_array() {
    visitor_.close(--depth_);
    return true;
  }
  bool key(const std::string& name) {
    visitor_.key(depth_, name);
    return true;
  }

  bool parse_error(std::size_t bytes_read, const std::string& /*token*/,
                   const std::exception& error) const {
    // Of the library's words, only the reason is kept: the rest quotes the text, at any length.
    std::string_view reason = error.what();
    reason = reason.substr(0, std::min(reason.find("; last read"), reason.find(" parsing '")));
    const std::size_t dash = reason.find(" - ");
    reason.remove_prefix(dash != std::string_view::npos ? dash + 3 : reason.find("] ") + 2);
    refuse("is not valid JSON at byte " + std::to_string(bytes_read - 1) + " (" +
           std::string(reason) + ")");
  }

 private:
  bool give(const JsonValue& value) {
    visitor_.value(depth_, value);
    return true;
  }

  bool open(Kind kind) {
    give({kind});
    if (++depth_ <= kMostJsonDepth) return true;
    refuse("is nested more than " + std::to_string(kMostJsonDepth) + " deep");
  }

  [[noreturn]] void refuse(const std::string& fault) const {
    const std::string* tensor = visitor_.tensor();
    throw FormatError(what_ + (" " + fault) +
                      (tensor != nullptr ? ", in or after " + show_tensor(*tensor) : ""));
  }

  const char* what_;
  JsonVisitor& visitor_;
  std::size_t depth_ = 0;
};

/// The first comma from `from` on that follows `last`, and has a key after it.
std::size_t find_seam(std::string_view text, char last, std::size_t from) noexcept {
  for (from = text.find(',', from); from != std::string_view::npos;
       from = text.find(',', from + 1)) {
    if (text[from - 1] != last) continue;
    const std::size_t next = text.find_first_not_of(" \t\r\n", from + 1);
    if (next != std::string_view::npos && text[next] == '"') break;
  }
  return from;
}

}  // namespace

void visit_json(std::string_view text, const char* what, JsonVisitor& visitor) {
  JsonEvents events(what, visitor);
  nlohmann::json::sax_parse(text.data(), text.data() + text.size(), &events);
  // The library takes one for the end of the text.
  if (const std::size_t null = text.find('\0'); null != std::string_view::npos) {
    throw FormatError(what + (" has a null character at byte " + std::to_string(null)));
  }
}

std::vector<std::string> cut_json(std::string_view text, const Seam& seam,
                                  std::size_t piece_bytes) {
  std::vector<std::string> pieces;
  while (true) {
    const std::size_t comma = find_seam(text, seam.last, piece_bytes);
    std::string piece(pieces.empty() ? "" : seam.opening);
    piece.reserve(piece.size() + std::min(comma, text.size()) + seam.closing.size());
    piece += text.substr(0, comma);
    pieces.push_back(std::move(piece));
    if (comma == std::string_view::npos) return pieces;
    pieces.back() += seam.closing;
    text.remove_prefix(comma + 1);
  }
}

std::string to_json(std::string_view text) {
  try {
    return nlohmann::json(text).dump();
  } catch (const nlohmann::json::type_error&) {
    throw std::invalid_argument(show_text(text) + " is not UTF-8");
  }
}

}  // namespace memlane::safetensors
