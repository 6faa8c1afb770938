#include "device/cuda/cuda_kernels.hpp"

#include <algorithm>
#include <limits>

#include "device/cuda/kernels/copy_segments.hpp"
#include "device/cuda/kernels/copy_strided.hpp"
#include "device/cuda/kernels/fill.hpp"

namespace memlane::detail::cuda {
namespace {

static_assert(SegmentTable::kCapacity == Kernels::kSegmentsPerLaunch);

/// Any number of launches on one stream, under one change of context.
class Launcher {
 public:
  Launcher(const Context& context, CUstream stream)
      : context_(context), stream_(stream), current_(context), usable_(context, stream) {}

  /// The driver copies the kernel's one argument before it returns.
  void launch(CUfunction kernel, std::uint64_t columns, std::uint64_t rows, void* argument) const {
    context_.check(
        context_.driver().cuLaunchKernel(kernel, dimension(columns), dimension(rows), 1,
                                         kBlockThreads, 1, 1, 0, stream_, &argument, nullptr),
        "cuLaunchKernel");
  }

 private:
  /// Too many blocks stay too many, so that the driver refuses them.
  static unsigned dimension(std::uint64_t blocks) noexcept {
    return static_cast<unsigned>(
        std::min<std::uint64_t>(blocks, std::numeric_limits<unsigned>::max()));
  }

  const Context& context_;
  CUstream stream_;
  CurrentScope current_;
  StreamScope usable_;
};

}  // namespace

void CudaKernels::copy_segments(std::span<const Segment> segments, NativeStream stream) const {
  const Launcher launcher(context_, stream);
  SegmentTable table{};
  while (!segments.empty()) {
    const auto part = segments.first(std::min(segments.size(), SegmentTable::kCapacity));
    std::ranges::copy(part, table.segments);
    const std::uint64_t largest = std::ranges::max(part, {}, &Segment::bytes).bytes;
    launcher.launch(context_.kernel_module()->copy_segments, part.size(), slices_of(largest),
                    &table);
    segments = segments.subspan(part.size());
  }
}

void CudaKernels::fill(const PatternFill& fill, NativeStream stream) const {
  WordFill plan = plan_fill(fill);
  Launcher(context_, stream).launch(context_.kernel_module()->fill, blocks_of(plan), 1, &plan);
}

void CudaKernels::copy_strided(const StridedCopy& copy, NativeStream stream) const {
  StridedWords plan = plan_strided_copy(copy);
  Launcher(context_, stream)
      .launch(context_.kernel_module()->copy_strided, blocks_of(plan), 1, &plan);
}

}  // namespace memlane::detail::cuda
