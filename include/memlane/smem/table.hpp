// Prints a plan, on the host.
#pragma once

#include <algorithm>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include <memlane/smem/plan.hpp>

namespace memlane::smem {
namespace detail {

/// The type's own name, without its scopes or arguments, as GCC and Clang spell it in a signature.
template <typename Named>
std::string name_of() {
  constexpr std::string_view kMarker = "Named = ";
  std::string_view name = __PRETTY_FUNCTION__;
  name.remove_prefix(name.find(kMarker) + kMarker.size());
  std::string own;
  int depth = 0;
  for (const char character : name.substr(0, name.find_first_of(";]"))) {
    if (character == '<') ++depth;
    if (depth == 0) own += character;
    if (depth == 0 && character == ':') own.clear();
    if (character == '>') --depth;
  }
  return own;
}

inline std::string describe_phases(unsigned phases) {
  if (phases == ~0U) return "all";
  std::string text;
  for (int phase = 0; phase != kMaxPhases; ++phase) {
    if ((phases >> phase & 1U) == 0) continue;
    if (!text.empty()) text += ',';
    text += std::to_string(phase);
  }
  return text;
}

/// The first and last columns are text, and the others numbers.
inline std::string tabulate(const std::vector<std::vector<std::string>>& rows) {
  std::vector<Size> widths(rows.front().size());
  for (const auto& row : rows) {
    for (Size at = 0; at != row.size(); ++at) widths[at] = std::max(widths[at], row[at].size());
  }
  std::string text;
  for (const auto& row : rows) {
    text.append(row.front()).append(widths.front() - row.front().size(), ' ');
    for (Size at = 1; at + 1 != row.size(); ++at) {
      text.append(2 + widths[at] - row[at].size(), ' ').append(row[at]);
    }
    text.append(2, ' ').append(row.back()).append(1, '\n');
  }
  return text;
}

}  // namespace detail

inline namespace MEMLANE_SMEM_MODE {

/// A line for each buffer, and then the sizes: `to_string(MyPlan{})`.
template <Size BaseAlignment, typename... Buffers>
std::string to_string(AlignedPlan<BaseAlignment, Buffers...> /*plan*/) {
  using ThePlan = AlignedPlan<BaseAlignment, Buffers...>;
  using std::to_string;
  return detail::tabulate(
             {{"buffer", "offset", "bytes", "alignment", "phases"},
              {detail::name_of<Buffers>(), to_string(ThePlan::template offset<Buffers>),
               to_string(Buffers::Storage::storage_bytes), to_string(Buffers::Storage::alignment),
               detail::describe_phases(Buffers::phases)}...}) +
         "packed " + to_string(ThePlan::packed_bytes) +
         (ThePlan::is_optimal ? "" : " (search cut short)") + ", lower bound " +
         to_string(ThePlan::lower_bound_bytes) + ", launch size " + to_string(ThePlan::size_bytes) +
         " bytes\n";
}

template <Size BaseAlignment, typename... Buffers>
std::ostream& operator<<(std::ostream& out, AlignedPlan<BaseAlignment, Buffers...> plan) {
  return out << to_string(plan);
}

}  // namespace MEMLANE_SMEM_MODE
}  // namespace memlane::smem
