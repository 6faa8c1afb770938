#include "trace/model.hpp"

#include <algorithm>
#include <array>

namespace memlane::trace {

std::optional<std::uint64_t> PoolTrace::peak_reserved_bytes() const {
  if (reserved.empty()) return std::nullopt;
  return std::ranges::max(reserved, {}, &Reservation::bytes).bytes;
}

std::string PoolTrace::describe_event(std::size_t event) const {
  constexpr std::array kActions = {"alloc", "free", "use", "failed alloc"};
  if (event < inherited) {
    return "block " + std::to_string(event + 1) + " of those live before the trace starts";
  }
  const std::string line = lines.empty() ? "" : "line " + std::to_string(lines.at(event)) + ", ";
  return "event " + std::to_string(event - inherited + 1) + " (" + line +
         kActions.at(static_cast<std::size_t>(events.at(event).action)) + ")";
}

std::string_view name_of(Format format) noexcept {
  constexpr std::array<std::string_view, 4> kNames = {"memlane", "csv", "rmm", "torch"};
  return kNames[static_cast<std::size_t>(format)];
}

}  // namespace memlane::trace
