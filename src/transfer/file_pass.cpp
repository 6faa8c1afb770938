#include "transfer/file_pass.hpp"

#include <memlane/error.hpp>

#include "base/message.hpp"
#include "transfer/host_work.hpp"
#include "transfer/scatter.hpp"
#include "transfer/staging.hpp"

namespace memlane::detail {
namespace {

class FilePass {
 public:
  FilePass(const FileLayout& layout, std::span<const File> files, File::Mode mode,
           const RangeNotes& notes)
      : layout_(layout), files_(files), writes_(mode == File::Mode::write), notes_(notes) {}

  std::size_t run(const Progress& progress) {
    const auto host_side = [this](std::size_t position, std::byte* slot, std::size_t bytes) {
      layout_.for_each_extent(
          position, bytes, [&](const Extent& extent, std::size_t first, std::size_t share) {
            move({extent, first, share, slot != nullptr ? slot + (first - position) : nullptr});
          });
    };
    if (layout_.gpu() == nullptr) {
      return run_on_host(layout_.size(), progress, [&](std::size_t position, std::size_t bytes) {
        host_side(position, nullptr, bytes);
      });
    }
    const Direction direction = writes_ ? Direction::download : Direction::upload;
    Scatter scatter(*layout_.gpu(), direction);
    const auto gpu_side = [&](std::size_t position, std::byte* slot, std::size_t bytes,
                              const Stream& stream) {
      layout_.for_each_range(
          position, bytes, [&](const Range& range, std::size_t first, std::size_t share) {
            if (!range.memory.is_on_gpu()) return;
            scatter.add(range.memory.at(first - range.position), slot + (first - position), share);
          });
      scatter.queue(stream);
    };
    Staging work{direction, layout_.size(), host_side, gpu_side};
    work.host_side_writes = !std::ranges::all_of(layout_.extents(), &Extent::is_on_gpu);
    return stage(*layout_.gpu(), work, progress);
  }

 private:
  using Extent = FileLayout::Extent;
  using Range = FileLayout::Range;

  /// The part of an extent that lies in one piece.
  struct Share {
    const Extent& extent;
    std::size_t position;
    std::size_t bytes;
    /// Its place in the ring, if there is one.
    std::byte* slot;

    [[nodiscard]] std::uint64_t file_offset(std::size_t at) const noexcept {
      return extent.file_offset + (at - extent.position);
    }
    /// Where the host has the byte of `range` that is at position `at`.
    [[nodiscard]] std::byte* host(const Range& range, std::size_t at) const noexcept {
      return extent.is_on_gpu ? slot + (at - position)
                              : range.memory.pointer + (at - range.position);
    }
  };

  void move(const Share& share) {
    if (notes_.observer) observe(share);
    if (!share.extent.is_on_gpu) return move_each_range(share);
    try {
      transfer(share, share.position, share.slot, share.bytes);
    } catch (const FileError&) {
      move_each_range(share);  // To learn which of them fails.
    }
  }

  void observe(const Share& share) const {
    layout_.for_each_range(
        share.position, share.bytes, [&](const Range& range, std::size_t at, std::size_t bytes) {
          notes_.observer(range.index, at - range.position, {share.host(range, at), bytes});
        });
  }

  void move_each_range(const Share& share) {
    layout_.for_each_range(share.position, share.bytes,
                           [&](const Range& range, std::size_t at, std::size_t bytes) {
                             try {
                               transfer(share, at, share.host(range, at), bytes);
                             } catch (const FileError&) {
                               if (notes_.names[range.index].empty()) throw;
                               rethrow_within(quote(notes_.names[range.index]));
                             }
                           });
  }

  void transfer(const Share& share, std::size_t at, std::byte* host, std::size_t bytes) {
    const File& file = files_[share.extent.file];
    if (writes_) return file.write(host, share.file_offset(at), bytes);
    file.read(host, share.file_offset(at), bytes);
  }

  const FileLayout& layout_;
  std::span<const File> files_;
  bool writes_;
  const RangeNotes& notes_;
};

}  // namespace

std::size_t run_file_pass(const FileLayout& layout, std::span<const File> files, File::Mode mode,
                          const RangeNotes& notes, const Progress& progress) {
  return FilePass(layout, files, mode, notes).run(progress);
}

}  // namespace memlane::detail
