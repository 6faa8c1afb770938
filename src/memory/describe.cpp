#include "memory/describe.hpp"

#include "memory/range_access.hpp"

namespace memlane::detail {

std::string describe(std::string_view unnamed, std::string_view name, std::size_t bytes,
                     const Device& device) {
  return (name.empty() ? std::string(unnamed) : quote(name)) + " (" + count_bytes(bytes) + " on " +
         to_string(device) + ")";
}

std::string describe(const MemoryRange& range) {
  const Storage* storage = RangeAccess::storage(range);
  const bool is_part = storage != nullptr && storage->size() != range.size_bytes();
  return (is_part ? "a view of " : "") +
         describe("a buffer", range.name(), range.size_bytes(), range.device());
}

std::string describe_shape(std::span<const std::size_t> shape) {
  std::string text = "[";
  for (const std::size_t extent : shape) {
    if (text.size() > 1) text += ", ";
    text += std::to_string(extent);
  }
  return text + "]";
}

std::string print(std::string_view type, const MemoryRange& range, std::string_view form) {
  std::string text = std::string(type) + "(";
  if (const std::string name = range.name(); !name.empty()) text += quote(name) + ", ";
  if (!form.empty()) text += std::string(form) + ", ";
  text += count_bytes(range.size_bytes());
  if (const std::size_t offset = RangeAccess::offset(range); offset != 0) {
    text += " at offset " + std::to_string(offset);
  }
  text += " on " + to_string(range.device());
  if (range.device().type() != DeviceType::cpu && range.kind() != MemoryKind::device) {
    text += ", " + to_string(range.kind());
  }
  return text + ")";
}

}  // namespace memlane::detail
