// The way to the JSON library. Nothing builds a tree, so that hostile text costs only its reading.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <memlane/detail/parallel.hpp>
#include <memlane/safetensors.hpp>

namespace memlane::safetensors {

/// The most that the format allows a header, and so the most for an index too.
inline constexpr std::size_t kMostJsonBytes = 100'000'000;
/// About half a millisecond of parsing, against the 0.05 ms that waking a thread takes.
inline constexpr std::size_t kJsonPieceBytes = std::size_t{64} * 1024;

struct JsonValue {
  /// A `size` is a whole number from 0 to 2^64 - 1. An object or array is given as it opens.
  enum class Kind : std::uint8_t { null, size, text, object, array, other };

  Kind kind;
  std::uint64_t size = 0;
  std::string_view text = {};
};

/// Is told of a document's parts in order, and throws `FormatError` for what it refuses. `depth` is
/// the number of objects and arrays round the part.
class JsonVisitor {
 public:
  virtual void key(std::size_t depth, std::string_view name) = 0;
  virtual void value(std::size_t depth, const JsonValue& value) = 0;
  /// The end of the object or array that was the value at this depth.
  virtual void close(std::size_t /*depth*/) {}
  /// The tensor that it last heard of, or null.
  [[nodiscard]] virtual const std::string* tensor() const noexcept = 0;
  /// Whether the document ended in the object that a `Seam` is meant for.
  [[nodiscard]] virtual bool ended_in_list() const noexcept { return true; }

 protected:
  ~JsonVisitor() = default;
};

/// Throws `FormatError`. `what` is "the header" or "the index".
void visit_json(std::string_view text, const char* what, JsonVisitor& visitor);

/// Where a document's one long object can be cut, and how each part becomes a document itself.
struct Seam {
  char last;  ///< The last character of a member.
  std::string_view closing;
  std::string_view opening;
};

/// Cuts at commas that look like that object's. The guess is proved by the parse: if each piece is
/// valid and ends in that object, then so does the text up to each cut, with the same members.
[[nodiscard]] std::vector<std::string> cut_json(std::string_view text, const Seam& seam,
                                                std::size_t piece_bytes);

/// Visitors that have between them seen the whole document, in order. A long one is parsed on
/// several threads, since on one it takes a tenth as long as the tensors do to load.
template <typename Visitor>
[[nodiscard]] std::vector<Visitor> visit_in_pieces(std::string_view text, const char* what,
                                                   const Seam& seam, std::size_t piece_bytes) {
  if (text.size() / 2 > piece_bytes) {
    const std::vector<std::string> pieces = cut_json(text, seam, piece_bytes);
    std::vector<Visitor> visitors(pieces.size());
    try {
      detail::for_each_in_parallel(pieces.size(), [&](std::size_t index) {
        Visitor visitor;  // Not in place, where neighbours would share a cache line.
        visit_json(pieces[index], what, visitor);
        if (index + 1 != pieces.size() && !visitor.ended_in_list()) throw FormatError("a bad cut");
        visitors[index] = std::move(visitor);
      });
      return visitors;
    } catch (const FormatError&) {
      // The cut or the text was bad. Reading it whole tells which, and where.
    }
  }
  std::vector<Visitor> whole(1);
  visit_json(text, what, whole.front());
  return whole;
}

/// `text` as a JSON string. Throws `std::invalid_argument` unless it is UTF-8.
[[nodiscard]] std::string to_json(std::string_view text);

}  // namespace memlane::safetensors
