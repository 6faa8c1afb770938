// Copies between buffers and files.
#include <cstdint>
#include <optional>
#include <vector>

#include "memory/dispatch.hpp"
#include "memory/range_copy.hpp"
#include "transfer/file_batch.hpp"

namespace memlane::detail {
namespace {

namespace fs = std::filesystem;

/// With no `file_offset`, the whole file. Even an empty range opens, makes or cuts it.
Task copy_with_file(Call call, const MemoryRange& range, File::Mode mode, const fs::path& file,
                    std::optional<std::uint64_t> file_offset, std::size_t offset, std::size_t bytes,
                    const TransferOptions& options) {
  require_within(call.name, range, offset, bytes);
  const bool reads = mode == File::Mode::read;
  std::vector<Use> uses;
  Endpoint memory;
  if (RangeAccess::storage(range) != nullptr) {
    uses.push_back(reads ? write_of(range, offset, bytes) : read_of(range, offset, bytes));
    memory = place_of(range, offset);
  }
  return dispatch(
      call.blocks, {call.name, uses, options, !reads},
      [&] {
        FileBatch batch(mode);
        batch.add(batch.add_file(file), file_offset, memory, bytes);
        return batch;
      },
      [&] { return count_bytes(bytes) + (reads ? " to " : " from ") + describe(range); });
}

}  // namespace

void MemoryRange::copy_from_file(const fs::path& file, std::uint64_t file_offset,
                                 std::size_t offset, std::size_t bytes,
                                 const TransferOptions& options) const {
  copy_with_file(blocking("copy_from_file"), *this, File::Mode::read, file, file_offset, offset,
                 bytes, options);
}

Task MemoryRange::copy_from_file_async(const fs::path& file, std::uint64_t file_offset,
                                       std::size_t offset, std::size_t bytes,
                                       const TransferOptions& options) const {
  return copy_with_file(async("copy_from_file_async"), *this, File::Mode::read, file, file_offset,
                        offset, bytes, options);
}

void MemoryRange::copy_to_file(const fs::path& file, std::uint64_t file_offset, std::size_t offset,
                               std::size_t bytes, const TransferOptions& options) const {
  copy_with_file(blocking("copy_to_file"), *this, File::Mode::write, file, file_offset, offset,
                 bytes, options);
}

Task MemoryRange::copy_to_file_async(const fs::path& file, std::uint64_t file_offset,
                                     std::size_t offset, std::size_t bytes,
                                     const TransferOptions& options) const {
  return copy_with_file(async("copy_to_file_async"), *this, File::Mode::write, file, file_offset,
                        offset, bytes, options);
}

void MemoryRange::copy_from_file(const fs::path& file, const TransferOptions& options) const {
  copy_with_file(blocking("copy_from_file"), *this, File::Mode::read, file, {}, 0, size_, options);
}

Task MemoryRange::copy_from_file_async(const fs::path& file, const TransferOptions& options) const {
  return copy_with_file(async("copy_from_file_async"), *this, File::Mode::read, file, {}, 0, size_,
                        options);
}

void MemoryRange::copy_to_file(const fs::path& file, const TransferOptions& options) const {
  copy_with_file(blocking("copy_to_file"), *this, File::Mode::write, file, {}, 0, size_, options);
}

Task MemoryRange::copy_to_file_async(const fs::path& file, const TransferOptions& options) const {
  return copy_with_file(async("copy_to_file_async"), *this, File::Mode::write, file, {}, 0, size_,
                        options);
}

}  // namespace memlane::detail
