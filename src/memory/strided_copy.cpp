// The copies of strided views.
#include <algorithm>
#include <array>
#include <stdexcept>
#include <vector>

#include <memlane/strided_view.hpp>

#include "memory/dispatch.hpp"
#include "transfer/strided.hpp"
#include "transfer/strides.hpp"

namespace memlane {
namespace detail {
namespace {

static_assert(StridedView::kMaxRank == StridedCopy::kMaxRank);

/// Each stride must step over all that the shorter ones span. Deciding the rest exactly is a
/// subset-sum problem, and no slice of an array is among them.
void require_distinct_elements(const StridedView& view) {
  std::vector<Axis> axes(view.axes().begin(), view.axes().end());
  std::ranges::sort(axes, {}, &Axis::stride_bytes);
  std::size_t span = view.element_bytes();
  for (const Axis& axis : axes) {
    if (axis.extent > 1 && axis.stride_bytes < span) {
      throw std::invalid_argument("the destination's elements overlap each other");
    }
    span += (axis.extent - 1) * axis.stride_bytes;
  }
}

/// The two have the same extents and element size, and are not empty.
StridedCopy geometry(const StridedView& to, const StridedView& from) {
  StridedCopy copy{};
  copy.to = reinterpret_cast<Address>(to.memory().data());
  copy.from = reinterpret_cast<Address>(from.memory().data());
  copy.bytes = to.size_bytes();
  copy.run_bytes = to.element_bytes();
  for (; copy.rank != to.axes().size(); ++copy.rank) {
    copy.extents[copy.rank] = to.axes()[copy.rank].extent;
    copy.to_strides[copy.rank] = to.axes()[copy.rank].stride_bytes;
    copy.from_strides[copy.rank] = from.axes()[copy.rank].stride_bytes;
  }
  return copy;
}

Task copy_between(Call call, const StridedView& to, const StridedView& from,
                  const TransferOptions& options) {
  if (to.element_bytes() != from.element_bytes() || to.size_bytes() != from.size_bytes() ||
      !std::ranges::equal(to.axes(), from.axes(), {}, &Axis::extent, &Axis::extent)) {
    throw std::invalid_argument(std::string(call.name) + ": the source, " + to_string(from) +
                                ", and the destination, " + to_string(to) + ", differ in shape");
  }
  if (to.size_bytes() == 0) return {};
  const std::array uses{write_of(to.memory(), 0, to.memory().size_bytes()),
                        read_of(from.memory(), 0, from.memory().size_bytes())};
  return dispatch(
      call.blocks, {call.name, uses, options},
      [&] {
        require_distinct_elements(to);
        return make_strided_copy(place_of(to.memory()), place_of(from.memory()),
                                 geometry(to, from));
      },
      [&] { return "from " + to_string(from) + " to " + to_string(to); });
}

Task copy_with_host(Call call, const StridedView& view, bool writes, const void* host,
                    const TransferOptions& options) {
  if (view.size_bytes() == 0) return {};
  const MemoryView& memory = view.memory();
  const std::array uses{(writes ? write_of : read_of)(memory, 0, memory.size_bytes())};
  return dispatch(
      call.blocks, {call.name, uses, options, true},
      [&] {
        require_host_pointer(host, view.size_bytes());
        const StridedCopy copy =
            with_packed(writes ? End::from : End::to, geometry(view, view), host);
        if (!writes) return make_strided_copy(Endpoint::of(host), place_of(memory), copy);
        require_distinct_elements(view);
        return make_strided_copy(place_of(memory), Endpoint::of(host), copy);
      },
      [&] { return (writes ? "to " : "from ") + to_string(view); });
}

}  // namespace
}  // namespace detail

using detail::async;
using detail::blocking;

void StridedView::copy_from(const StridedView& source, const TransferOptions& options) const {
  detail::copy_between(blocking("copy_from"), *this, source, options);
}

Task StridedView::copy_from_async(const StridedView& source, const TransferOptions& options) const {
  return detail::copy_between(async("copy_from_async"), *this, source, options);
}

void StridedView::copy_from_host(const void* host, const TransferOptions& options) const {
  detail::copy_with_host(blocking("copy_from_host"), *this, true, host, options);
}

Task StridedView::copy_from_host_async(const void* host, const TransferOptions& options) const {
  return detail::copy_with_host(async("copy_from_host_async"), *this, true, host, options);
}

void StridedView::copy_to_host(void* host, const TransferOptions& options) const {
  detail::copy_with_host(blocking("copy_to_host"), *this, false, host, options);
}

Task StridedView::copy_to_host_async(void* host, const TransferOptions& options) const {
  return detail::copy_with_host(async("copy_to_host_async"), *this, false, host, options);
}

}  // namespace memlane
