#include "transfer/file_layout.hpp"

namespace memlane::detail {

void FileLayout::add(std::size_t file, std::uint64_t file_offset, const Endpoint& memory,
                     std::size_t bytes, std::size_t index) {
  const auto continues = [&](const Extent& last) {
    const std::uint64_t end = last.file_offset + last.bytes;
    return last.file == file && last.is_on_gpu == memory.is_on_gpu() && file_offset >= end &&
           file_offset - end <= longest_gap_;
  };
  if (extents_.empty() || !continues(extents_.back())) {
    extents_.push_back(
        {size() + file_offset % File::kBlock, 0, file, file_offset, memory.is_on_gpu()});
  }
  Extent& extent = extents_.back();
  const std::size_t skipped = file_offset - extent.file_offset;
  extent.bytes = skipped + bytes;
  const std::size_t preceding =
      ranges_.empty() ? 0 : ranges_.back().preceding + ranges_.back().bytes;
  ranges_.push_back({extent.position + skipped, bytes, memory, index, preceding});
  if (memory.is_on_gpu()) gpu_ = memory.gpu;
}

std::size_t FileLayout::size() const noexcept {
  return extents_.empty() ? 0 : File::block_end(extents_.back().position + extents_.back().bytes);
}

std::size_t FileLayout::bytes_before(std::size_t position) const noexcept {
  const auto next = std::partition_point(
      ranges_.begin(), ranges_.end(), [&](const Range& each) { return each.position < position; });
  if (next == ranges_.begin()) return 0;
  const Range& last = *(next - 1);
  return last.preceding + std::min(last.bytes, position - last.position);
}

}  // namespace memlane::detail
