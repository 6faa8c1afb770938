#include "memory/describe.hpp"

#include <stdexcept>
#include <typeinfo>

#include <memlane/error.hpp>

#include "device/message.hpp"
#include "memory/range_access.hpp"

namespace memlane::detail {

std::string count_bytes(std::size_t bytes) {
  return std::to_string(bytes) + (bytes == 1 ? " byte" : " bytes");
}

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

void rethrow_within(const std::string& context) {
  const auto extend = [&](const std::exception& error) { return context + ": " + error.what(); };
  try {
    throw;
  } catch (const OutOfMemory& error) {
    throw OutOfMemory(extend(error), error.figures());
  } catch (const DeviceError& error) {
    throw DeviceError(extend(error), error.code());
  } catch (const DeviceUnavailable& error) {
    throw DeviceUnavailable(extend(error));
  } catch (const CaptureError& error) {
    throw CaptureError(extend(error));
  } catch (const std::invalid_argument& error) {
    if (typeid(error) != typeid(std::invalid_argument)) throw;
    throw std::invalid_argument(extend(error));
  } catch (const std::logic_error& error) {
    if (typeid(error) != typeid(std::logic_error)) throw;
    throw std::logic_error(extend(error));
  }
}

}  // namespace memlane::detail
