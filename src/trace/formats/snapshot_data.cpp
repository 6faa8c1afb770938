#include "trace/formats/snapshot_data.hpp"

#include <algorithm>

#include "trace/formats/wording.hpp"
#include "trace/limits.hpp"

namespace memlane::trace {

SnapshotData::SnapshotData(const Pickle& pickle, Input& input, Trace& trace)
    : pickle_(&pickle),
      input_(&input),
      origins_(trace),
      items_left_(kMostItemsPerByte * input.offset() + kFreeItems) {}

SnapshotData::Items SnapshotData::open(Value value, Pickle::Type type, std::string_view what) {
  constexpr std::uint64_t kOpenedPerCheck = 4096;
  if (++opened_ % kOpenedPerCheck == 0) input_->check_interrupt();
  if (pickle_->type(value) != type) {
    throw Flaw(std::string(what) + " is not a " + (type == Pickle::Type::list ? "list" : "dict"));
  }
  const Items items = pickle_->items(value);
  if (items.size() > items_left_) {
    throw Flaw("the pickle repeats its parts beyond the limit of " +
               std::to_string(kMostItemsPerByte) + " values for each of its bytes");
  }
  items_left_ -= items.size();
  return items;
}

SnapshotData::Dict SnapshotData::dict(Value value, std::string_view what) {
  return {open(value, Pickle::Type::dict, what)};
}

SnapshotData::Items SnapshotData::list(Value value, std::string_view what) {
  return open(value, Pickle::Type::list, what);
}

std::optional<Pickle::Value> SnapshotData::find(Dict dict, std::string_view key) const {
  // As in Python, the last of equal keys counts.
  for (std::size_t end = dict.items.size(); end != 0; end -= 2) {
    const Value name = dict.items[end - 2];
    if (pickle_->type(name) != Pickle::Type::text || pickle_->text(name) != key) continue;
    if (pickle_->type(dict.items[end - 1]) == Pickle::Type::none) break;
    return dict.items[end - 1];
  }
  return std::nullopt;
}

SnapshotData::Items SnapshotData::list(Dict dict, std::string_view key) {
  const auto value = find(dict, key);
  return value ? list(*value, key) : Items();
}

std::optional<std::uint64_t> SnapshotData::optional_number(Dict dict, std::string_view key) const {
  const auto value = find(dict, key);
  if (!value) return std::nullopt;
  if (pickle_->type(*value) != Pickle::Type::natural) {
    throw Flaw(excerpt(key) + " is not a whole number from 0 to 2^64 - 1");
  }
  return pickle_->natural(*value);
}

std::uint64_t SnapshotData::number(Dict dict, std::string_view key) const {
  if (const auto value = optional_number(dict, key)) return *value;
  throw Flaw(excerpt(key) + " is missing");
}

std::string_view SnapshotData::text(Dict dict, std::string_view key) const {
  const auto value = find(dict, key);
  if (!value) throw Flaw(excerpt(key) + " is missing");
  if (pickle_->type(*value) != Pickle::Type::text) throw Flaw(excerpt(key) + " is not a string");
  return pickle_->text(*value);
}

std::uint32_t SnapshotData::stored_text(Dict dict, std::string_view key) {
  const auto value = find(dict, key);
  if (!value || pickle_->type(*value) != Pickle::Type::text) return 0;
  const std::string_view text = pickle_->text(*value);
  if (text.empty()) return 0;
  const auto [entry, is_new] = texts_.try_emplace(*value);
  if (is_new) entry->second = origins_.text(text);
  return entry->second;
}

Frame SnapshotData::frame(Value value) {
  const auto [entry, is_new] = frames_.try_emplace(value);
  if (!is_new) return entry->second;
  const Dict fields = dict(value, "a frame");
  // Python gives -1 for code that has no line.
  const auto line = find(fields, "line");
  const bool has_line = line && pickle_->type(*line) == Pickle::Type::natural;
  return entry->second = {
             .function = stored_text(fields, "name"),
             .file = stored_text(fields, "filename"),
             .line = has_line ? static_cast<std::uint32_t>(pickle_->natural(*line)) : 0};
}

std::uint32_t SnapshotData::origin(Dict dict) {
  Origin parts{.scope = stored_text(dict, "user_metadata")};
  if (const auto frames = find(dict, "frames")) {
    const auto [entry, is_new] = stacks_.try_emplace(*frames);
    if (is_new) {
      const Items items = list(*frames, "frames");
      Stack stack;
      for (const Value item : items.first(std::min(items.size(), kMostStackFrames))) {
        stack.push_back(frame(item));
      }
      entry->second = origins_.stack(stack);
    }
    parts.stack = entry->second;
  }
  return origins_.origin(parts);
}

}  // namespace memlane::trace
