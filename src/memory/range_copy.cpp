#include "memory/range_copy.hpp"

#include <stdexcept>
#include <string>

#include "memory/describe.hpp"
#include "memory/range_access.hpp"
#include "transfer/blocking.hpp"

namespace memlane::detail {
namespace {

/// `range` is not empty.
Endpoint endpoint(const MemoryRange& range, std::size_t offset) {
  const Storage& storage = *RangeAccess::storage(range);
  return {range.data<std::byte>() + offset, storage.device(), storage.kind(),
          storage.ordering_stream()};
}

std::string describe_call(const char* operation, std::size_t bytes, const char* direction,
                          const MemoryRange& range) {
  return std::string(operation) + ": " + count_bytes(bytes) + direction + describe(range);
}

void require_pointer(const void* host) {
  if (host == nullptr) throw std::invalid_argument("the host pointer is null");
}

void copy_between(const char* operation, const MemoryRange& to, std::size_t to_offset,
                  const MemoryRange& from, std::size_t from_offset, std::size_t bytes,
                  const TransferOptions& options) {
  if (bytes == 0) return;
  try {
    copy_and_wait(endpoint(to, to_offset), endpoint(from, from_offset), bytes, options.stream);
  } catch (...) {
    rethrow_within(describe_call(operation, bytes, " from ", from) + " to " + describe(to));
  }
}

}  // namespace

void require_within(const char* operation, const MemoryRange& range, std::size_t offset,
                    std::size_t bytes) {
  if (offset <= range.size_bytes() && bytes <= range.size_bytes() - offset) return;
  throw std::out_of_range(std::string(operation) + ": " + count_bytes(bytes) + " at offset " +
                          std::to_string(offset) + (bytes == 1 ? " exceeds " : " exceed ") +
                          describe(range));
}

void copy_whole(const char* operation, const MemoryRange& to, const MemoryRange& from,
                const TransferOptions& options) {
  if (to.size_bytes() != from.size_bytes()) {
    throw std::invalid_argument(std::string(operation) + ": the source, " + describe(from) +
                                ", and the destination, " + describe(to) + ", differ in size");
  }
  copy_between(operation, to, 0, from, 0, from.size_bytes(), options);
}

void MemoryRange::copy_from_host(const void* host, std::size_t offset, std::size_t bytes,
                                 const TransferOptions& options) const {
  require_within("copy_from_host", *this, offset, bytes);
  if (bytes == 0) return;
  try {
    require_pointer(host);
    copy_and_wait(endpoint(*this, offset), {const_cast<void*>(host)}, bytes, options.stream);
  } catch (...) {
    rethrow_within(describe_call("copy_from_host", bytes, " to ", *this));
  }
}

void MemoryRange::copy_to_host(void* host, std::size_t offset, std::size_t bytes,
                               const TransferOptions& options) const {
  require_within("copy_to_host", *this, offset, bytes);
  if (bytes == 0) return;
  try {
    require_pointer(host);
    copy_and_wait({host}, endpoint(*this, offset), bytes, options.stream);
  } catch (...) {
    rethrow_within(describe_call("copy_to_host", bytes, " from ", *this));
  }
}

void MemoryRange::copy_from(const MemoryView& source, std::size_t source_offset, std::size_t offset,
                            std::size_t bytes, const TransferOptions& options) const {
  require_within("copy_from (source)", source, source_offset, bytes);
  require_within("copy_from", *this, offset, bytes);
  copy_between("copy_from", *this, offset, source, source_offset, bytes, options);
}

void MemoryRange::copy_into(const MemoryView& destination, const TransferOptions& options) const {
  copy_whole("copy_into", destination, *this, options);
}

void MemoryRange::fill(std::byte value, std::size_t offset, std::size_t bytes,
                       const TransferOptions& options) const {
  require_within("fill", *this, offset, bytes);
  if (bytes == 0) return;
  try {
    fill_and_wait(endpoint(*this, offset), value, bytes, options.stream);
  } catch (...) {
    rethrow_within(describe_call("fill", bytes, " of ", *this));
  }
}

void MemoryRange::require_host_size(const char* operation, std::size_t bytes) const {
  if (bytes == size_) return;
  throw std::invalid_argument(std::string(operation) + ": the host's " + count_bytes(bytes) +
                              " and " + describe(*this) + " differ in size");
}

}  // namespace memlane::detail
