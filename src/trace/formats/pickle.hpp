// The plain data in a Python pickle. Nothing here can import or call anything.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "trace/formats/input.hpp"

namespace memlane::trace {

/// Values are stored flat and named by index, so sharing and cycles cost nothing.
class Pickle {
 public:
  using Value = std::uint32_t;
  enum class Type : std::uint8_t {
    none,
    natural,  ///< From 0 to 2^64 - 1.
    text,
    list,   ///< Or a tuple.
    dict,   ///< Its items are keys and values in turn.
    other,  ///< A float, a bool, bytes, or any other integer.
  };

  /// Reads protocols 2 to 5. Throws `Flaw`, with `input` at the fault.
  explicit Pickle(Input& input);

  [[nodiscard]] Value root() const noexcept { return root_; }
  [[nodiscard]] Type type(Value value) const { return nodes_[value].type; }

  /// Each needs a value of its type.
  [[nodiscard]] std::uint64_t natural(Value value) const { return nodes_[value].payload; }
  [[nodiscard]] std::string_view text(Value value) const {
    return std::string_view(texts_).substr(nodes_[value].payload, nodes_[value].length);
  }
  [[nodiscard]] std::span<const Value> items(Value value) const {
    return containers_[nodes_[value].payload];
  }

 private:
  class Machine;
  struct Node {
    std::uint64_t payload = 0;  ///< The number, or a place in `texts_` or `containers_`.
    std::uint32_t length = 0;
    std::uint8_t depth = 0;
    Type type = Type::none;
  };

  std::deque<Node> nodes_;
  std::deque<std::vector<Value>> containers_;
  std::string texts_;
  Value root_ = 0;
};

}  // namespace memlane::trace
