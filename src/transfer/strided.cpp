#include "transfer/strided.hpp"

#include <algorithm>

#include "transfer/copy.hpp"
#include "transfer/host_work.hpp"
#include "transfer/scratch.hpp"
#include "transfer/settings.hpp"
#include "transfer/side_stream.hpp"
#include "transfer/staging.hpp"
#include "transfer/strides.hpp"

namespace memlane::detail {
namespace {

/// Both ends are within reach of the stream's kernels.
void queue_runs(const StridedCopy& copy, const Stream& stream) {
  Gpu& gpu = gpu_of(stream);
  if (const Kernels* kernels = kernels_of(gpu)) return kernels->copy_strided(copy, stream.native());
  for_each_run(copy, [&](Address to, Address from, std::size_t bytes) {
    gpu.copy({reinterpret_cast<void*>(to)}, {reinterpret_cast<void*>(from)}, bytes,
             stream.native());
  });
}

/// The ends do not overlap, and are not the memory of two GPUs.
class DirectStrided final : public Operation {
 public:
  DirectStrided(const Endpoint& to, const Endpoint& from, const StridedCopy& copy)
      : Operation(copy.bytes), copy_(copy), uploads_(to.is_on_gpu()) {
    gpu_ = gpu_between(to, from);
    if (gpu_ != nullptr && to.is_mapped && from.is_mapped) route_ = Route::queued;
  }

  void queue(const Stream& stream, std::size_t offset, std::size_t bytes) const override {
    queue_runs(part_of(copy_, offset, bytes), stream);
  }

  std::size_t run(const Progress& progress) override {
    if (route_ == Route::queued) return Operation::run(progress);
    if (gpu_ != nullptr) return run_staged(progress);
    return run_on_host(size_, progress, [&](std::size_t offset, std::size_t bytes) {
      copy_runs(part_of(copy_, offset, bytes));
    });
  }

 private:
  std::size_t run_staged(const Progress& progress) const {
    const Direction direction = uploads_ ? Direction::upload : Direction::download;
    const End on_gpu = uploads_ ? End::to : End::from;
    const End on_host = uploads_ ? End::from : End::to;
    Staging work{direction, size_,
                 [&](std::size_t offset, std::byte* slot, std::size_t bytes) {
                   copy_runs(with_packed(on_gpu, part_of(copy_, offset, bytes), slot));
                 },
                 [&](std::size_t offset, std::byte* slot, std::size_t bytes, const Stream& stream) {
                   queue_runs(with_packed(on_host, part_of(copy_, offset, bytes), slot), stream);
                 }};
    if (is_packed(on_gpu, copy_)) {
      const Address first = (uploads_ ? copy_.to : copy_.from) + copy_.begin;
      work.gpu_side = contiguous_gpu_side(direction, Endpoint::of(reinterpret_cast<void*>(first)));
    }
    return stage(*gpu_, work, progress);
  }

  StridedCopy copy_;
  bool uploads_;
};

/// Packs the source into scratch memory and unpacks that: all at once if the ends overlap, and
/// step by step between two GPUs.
class IndirectStrided final : public Operation {
 public:
  IndirectStrided(const Endpoint& to, const Endpoint& from, const StridedCopy& copy,
                  bool overlapping)
      : Operation(copy.bytes), to_(to), from_(from), copy_(copy) {
    gpu_ = gpu_between(to, from);
    if (overlapping) step_ = kIndivisible;
  }

  std::size_t run(const Progress& progress) override {
    const std::size_t bytes = std::min(step_, size_);
    if (gpu_ == nullptr || to_.gpu != from_.gpu) return run_through(Scratch(bytes), progress);
    std::size_t done = 0;
    SideStream(*gpu_).run([&](const Stream& stream) {
      const Scratch scratch(bytes, *gpu_, stream);
      gpu_->synchronize(stream.native());
      done = run_through(scratch, progress);
    });
    return done;
  }

 private:
  std::size_t run_through(const Scratch& scratch, const Progress& progress) const {
    const Endpoint& between = scratch.place();
    return progress.in_steps(size_, step_, [&](std::size_t offset, std::size_t bytes) {
      const StridedCopy part = part_of(copy_, offset, bytes);
      DirectStrided(between, from_, with_packed(End::to, part, between.pointer)).run({});
      DirectStrided(to_, between, with_packed(End::from, part, between.pointer)).run({});
    });
  }

  Endpoint to_;
  Endpoint from_;
  StridedCopy copy_;
};

}  // namespace

std::unique_ptr<Operation> make_strided_copy(Endpoint to, Endpoint from, const StridedCopy& copy) {
  const StridedCopy simple = simplified(copy);
  const std::size_t to_span = span_of(End::to, simple);
  const std::size_t from_span = span_of(End::from, simple);
  Locator locator;
  locator.refine(to, from, to_span);
  locator.refine(from, to, from_span);
  if (simple.rank == 0) return std::make_unique<ContiguousCopy>(to, from, simple.bytes);

  const bool overlapping = overlaps(to.address(), to_span, from.address(), from_span);
  const bool two_gpus = to.residence == Residence::device && from.residence == Residence::device &&
                        to.gpu != from.gpu;
  if (overlapping || two_gpus) {
    return std::make_unique<IndirectStrided>(to, from, simple, overlapping);
  }
  return std::make_unique<DirectStrided>(to, from, simple);
}

}  // namespace memlane::detail
