#include "transfer/file_copy.hpp"

#include <sys/types.h>

#include <limits>
#include <stdexcept>
#include <string>
#include <utility>

#include "base/message.hpp"
#include "transfer/host_work.hpp"
#include "transfer/staging.hpp"

namespace memlane::detail {
namespace {

std::uint64_t checked_offset(std::uint64_t offset, std::size_t bytes) {
  constexpr std::uint64_t kLargest = std::numeric_limits<off_t>::max();
  if (offset <= kLargest && bytes <= kLargest - offset) return offset;
  throw std::out_of_range("no file holds " + count_bytes(bytes) + " at offset " +
                          std::to_string(offset));
}

}  // namespace

FileCopy::FileCopy(std::filesystem::path path, File::Mode mode,
                   std::optional<std::uint64_t> file_offset, const Endpoint& memory,
                   std::size_t bytes)
    : Operation(bytes),
      path_(std::move(path)),
      writes_(mode == File::Mode::write),
      is_whole_(!file_offset),
      file_offset_(checked_offset(file_offset.value_or(0), bytes)),
      memory_(memory) {
  if (bytes != 0 && memory.is_on_gpu()) gpu_ = memory.gpu;
  if (writes_) return;
  file_.emplace(path_, mode);
  require_long_enough();
}

void FileCopy::accept() {
  if (writes_) file_.emplace(path_, File::Mode::write);
}

void FileCopy::require_long_enough() const {
  const std::optional<std::uint64_t> length = file_->size();
  if (!length) return;
  const auto has = [&] { return "the file " + file_->name() + " has " + count_bytes(*length); };
  if (file_offset_ + size_ > *length) {
    throw std::out_of_range(has() + ", too short for " + count_bytes(size_) + " at offset " +
                            std::to_string(file_offset_));
  }
  if (is_whole_ && *length != size_) {
    throw std::invalid_argument(has() + ", so the two differ in size");
  }
}

std::size_t FileCopy::run(const Progress& progress) {
  const bool overwrites = writes_ && size_ != 0 && file_offset_ < file_->size().value_or(0);
  if (overwrites) file_->reserve(file_offset_, size_);
  const std::size_t done = move_bytes(progress);
  if (writes_ && is_whole_ && done == size_) file_->cut(size_);
  if (writes_) file_->confirm_writes();
  return done;
}

std::size_t FileCopy::move_bytes(const Progress& progress) const {
  const auto file_side = [&](std::size_t offset, std::byte* host, std::size_t bytes) {
    if (!writes_) return file_->read(host, file_offset_ + offset, bytes);
    file_->write(host, file_offset_ + offset, bytes);
  };
  if (gpu_ == nullptr) {
    return run_on_host(size_, progress, [&](std::size_t offset, std::size_t bytes) {
      file_side(offset, memory_.pointer + offset, bytes);
    });
  }
  const Direction direction = writes_ ? Direction::download : Direction::upload;
  return stage(*gpu_, {direction, size_, file_side, contiguous_gpu_side(direction, memory_)},
               progress);
}

}  // namespace memlane::detail
