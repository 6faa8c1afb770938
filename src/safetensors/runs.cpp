#include "safetensors/runs.hpp"

#include <algorithm>
#include <span>

namespace memlane::safetensors {
namespace {

void visit_runs(std::size_t offset, std::span<const Axis> axes,
                const std::function<void(std::size_t)>& visit) {
  if (axes.empty()) return visit(offset);
  for (std::size_t index = 0; index != axes.front().extent; ++index) {
    visit_runs(offset + index * axes.front().stride_bytes, axes.subspan(1), visit);
  }
}

}  // namespace

Runs Runs::of(std::size_t offset, std::size_t element_bytes, const std::vector<Axis>& axes) {
  Runs runs{offset, element_bytes};
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    if (axis->extent == 1) continue;
    Axis* inner = runs.axes.empty() ? nullptr : &runs.axes.back();
    if (inner == nullptr && axis->stride_bytes == runs.run_bytes) {
      runs.run_bytes *= axis->extent;
    } else if (inner != nullptr && axis->stride_bytes == inner->extent * inner->stride_bytes) {
      inner->extent *= axis->extent;
    } else {
      runs.axes.push_back(*axis);
    }
  }
  std::ranges::reverse(runs.axes);
  return runs;
}

std::size_t Runs::size_bytes() const noexcept {
  std::size_t bytes = run_bytes;
  for (const Axis& axis : axes) bytes *= axis.extent;
  return bytes;
}

std::size_t Runs::span() const noexcept {
  std::size_t bytes = run_bytes;
  for (const Axis& axis : axes) bytes += (axis.extent - 1) * axis.stride_bytes;
  return bytes;
}

void Runs::for_each(const std::function<void(std::size_t)>& visit) const {
  visit_runs(offset, axes, visit);
}

void Runs::for_each_part(const std::function<bool(const Runs&)>& fits,
                         const std::function<void(const Runs&)>& visit) const {
  if (axes.empty() || fits(*this)) return visit(*this);
  const auto [extent, stride] = axes.front();
  for (const auto& [begin, end] :
       {std::pair<std::size_t, std::size_t>(0, extent / 2), std::pair(extent / 2, extent)}) {
    std::vector<Axis> half = axes;
    half.front().extent = end - begin;
    of(offset + begin * stride, run_bytes, half).for_each_part(fits, visit);
  }
}

}  // namespace memlane::safetensors
