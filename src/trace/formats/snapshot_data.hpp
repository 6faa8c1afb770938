// Checked access to the lists, dicts and call stacks of a PyTorch snapshot.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>

#include "trace/formats/origins.hpp"
#include "trace/formats/pickle.hpp"

namespace memlane::trace {

/// Every call throws `Flaw` for a value of the wrong type. A value of None counts as missing.
class SnapshotData {
 public:
  using Value = Pickle::Value;
  using Items = std::span<const Value>;
  struct Dict {
    Items items;
  };

  /// `input` is at the pickle's end.
  SnapshotData(const Pickle& pickle, Input& input, Trace& trace);

  [[nodiscard]] Dict dict(Value value, std::string_view what);
  [[nodiscard]] Items list(Value value, std::string_view what);

  [[nodiscard]] std::optional<Value> find(Dict dict, std::string_view key) const;
  /// Empty if it is missing.
  [[nodiscard]] Items list(Dict dict, std::string_view key);
  [[nodiscard]] std::optional<std::uint64_t> optional_number(Dict dict, std::string_view key) const;
  [[nodiscard]] std::uint64_t number(Dict dict, std::string_view key) const;
  [[nodiscard]] std::string_view text(Dict dict, std::string_view key) const;

  /// Of a block or a history entry.
  [[nodiscard]] std::uint32_t origin(Dict dict);

 private:
  Items open(Value value, Pickle::Type type, std::string_view what);
  std::uint32_t stored_text(Dict dict, std::string_view key);
  Frame frame(Value value);

  const Pickle* pickle_;
  Input* input_;
  Origins origins_;
  std::uint64_t opened_ = 0;
  /// A small pickle can name one large list many times over.
  std::uint64_t items_left_;
  std::unordered_map<Value, std::uint32_t> texts_;
  std::unordered_map<Value, std::uint32_t> stacks_;
  std::unordered_map<Value, Frame> frames_;
};

}  // namespace memlane::trace
