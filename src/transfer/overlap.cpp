#include "transfer/overlap.hpp"

#include <algorithm>
#include <cstdint>
#include <vector>

#include <memlane/error.hpp>
#include <memlane/pool.hpp>

#include "device/access.hpp"
#include "device/message.hpp"

namespace memlane::detail {
namespace {

/// Up to this many launches cost less than a second pass through scratch memory.
constexpr std::size_t kMaxDirectPieces = 4;

std::size_t distance(const void* first, const void* second) noexcept {
  const auto left = reinterpret_cast<std::uintptr_t>(first);
  const auto right = reinterpret_cast<std::uintptr_t>(second);
  return std::max(left, right) - std::min(left, right);
}

/// Memory to stage pieces in: the GPU's if it has any, else the host's.
class Scratch {
 public:
  Scratch(std::size_t bytes, const Stream& stream)
      : stream_(stream), pool_(stream.device().pool()) {
    try {
      on_gpu_ = pool_.allocate(bytes, stream);
    } catch (const OutOfMemory&) {
      on_host_.resize(bytes);
    }
  }

  ~Scratch() {
    try {
      // After a failure, copies that use the host's memory may still be queued.
      if (on_gpu_ == nullptr) stream_.synchronize();
      pool_.deallocate(on_gpu_, stream_);
    } catch (...) {
      report_current_exception("the scratch memory of an overlapping copy could not be freed");
    }
  }

  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  [[nodiscard]] Location location() const noexcept {
    if (on_gpu_ == nullptr) return {on_host_.data(), nullptr};
    return {on_gpu_, Access::backend(stream_)};
  }

 private:
  const Stream& stream_;
  Pool pool_;
  void* on_gpu_ = nullptr;
  std::vector<std::byte> on_host_;
};

/// Calls `copy(offset, bytes)` for each piece, in the order that reads a byte before it is
/// overwritten.
template <typename Copy>
void for_each_piece(const Endpoint& to, const Endpoint& from, std::size_t bytes, std::size_t piece,
                    Copy copy) {
  const bool from_the_end = to.pointer > from.pointer;
  for (std::size_t done = 0; done < bytes;) {
    const std::size_t length = std::min(piece, bytes - done);
    copy(from_the_end ? bytes - done - length : done, length);
    done += length;
  }
}

}  // namespace

bool overlaps(const void* first, const void* second, std::size_t bytes) noexcept {
  return distance(first, second) < bytes;
}

void move_within_gpu(const Endpoint& to, const Endpoint& from, std::size_t bytes,
                     const Stream& stream) {
  Gpu& gpu = *Gpu::of(*Access::backend(stream));
  const std::size_t shift = distance(to.pointer, from.pointer);
  if (shift == 0) return gpu.synchronize(stream.native());

  // A piece no longer than the shift does not overlap its own destination.
  if (shift >= kMovePieceBytes || bytes <= shift * kMaxDirectPieces) {
    for_each_piece(to, from, bytes, shift, [&](std::size_t offset, std::size_t length) {
      gpu.copy(to.location(offset), from.location(offset), length, stream.native());
    });
    return gpu.synchronize(stream.native());
  }

  const Scratch scratch(std::min(bytes, kMovePieceBytes), stream);
  for_each_piece(to, from, bytes, kMovePieceBytes, [&](std::size_t offset, std::size_t length) {
    gpu.copy(scratch.location(), from.location(offset), length, stream.native());
    // The driver may read pageable memory at the call, ahead of the copy that fills it.
    if (scratch.location().gpu == nullptr) gpu.synchronize(stream.native());
    gpu.copy(to.location(offset), scratch.location(), length, stream.native());
  });
  gpu.synchronize(stream.native());
}

}  // namespace memlane::detail
