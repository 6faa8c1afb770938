// Turns tensors, strided or not, into batches of file ranges.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include <memlane/detail/task_group.hpp>
#include <memlane/device_memory.hpp>
#include <memlane/file_batch.hpp>

#include "safetensors/runs.hpp"

namespace memlane::safetensors {

/// Long runs become ranges of their own. Short ones pass through a scratch buffer beside the
/// tensor, which is reused from batch to batch: the library orders the tasks that share it.
class RangeQueue {
 public:
  enum class Direction : std::uint8_t { read, write };

  /// Its tasks are on `stream`, if that names one, and join `group`. None of them blocks the call.
  RangeQueue(Direction direction, detail::TaskGroup& group, Stream stream);

  // `name` must last until the next flush.

  /// Fills `to` with the runs `from` of a file.
  void read(std::string_view name, const FileRef& file, const Runs& from, const MemoryView& to);
  /// Puts the runs `from` of `memory` at `file_offset`, with no gaps.
  void write(std::string_view name, const MemoryView& memory, const Runs& from, const FileRef& file,
             std::uint64_t file_offset);

  /// The tensors' bytes that `flush` would start on.
  [[nodiscard]] std::size_t bytes_waiting() const noexcept { return bytes_waiting_; }
  void flush();

 private:
  struct StridedCopy {
    StridedView to;
    StridedView from;
  };
  struct Scratch {
    Device device;
    DeviceMemory buffer = {};
    std::size_t used = 0;
  };

  /// Its own until the next flush, which this may cause first.
  [[nodiscard]] MemoryView take_scratch(const MemoryView& beside, std::size_t bytes);
  void start_copies();

  Direction direction_;
  detail::TaskGroup& group_;
  Stream stream_;
  std::vector<FileRange> ranges_;
  std::vector<StridedCopy> copies_;  // Out of the scratch after a read; into it before a write.
  std::vector<Scratch> scratches_;
  std::size_t bytes_waiting_ = 0;
};

}  // namespace memlane::safetensors
