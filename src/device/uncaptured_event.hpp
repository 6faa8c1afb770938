#pragma once

#include <optional>

#include <memlane/stream.hpp>

namespace memlane::detail {

/// An event after the stream's work, or none if it is capturing. Another thread may begin a capture
/// at any moment, and asking about an event in it would ruin it.
[[nodiscard]] inline std::optional<Event> record_unless_capturing(const Stream& stream) {
  if (stream.is_capturing()) return std::nullopt;
  Event end = stream.record();
  if (stream.is_capturing()) return std::nullopt;
  return end;
}

}  // namespace memlane::detail
