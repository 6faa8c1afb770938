#include "memory/range_copy.hpp"

#include <array>
#include <stdexcept>
#include <string>

#include "memory/dispatch.hpp"
#include "transfer/copy.hpp"
#include "transfer/fill.hpp"

namespace memlane::detail {
namespace {

ContiguousCopy plan_copy(Call call, const TransferOptions& options, Endpoint to, Endpoint from,
                         std::size_t bytes) {
  const bool is_quick = call.blocks && !options.stop.stop_possible() && bytes < kSmallestStagedCopy;
  const auto refine = is_quick ? &Locator::refine_roughly : &Locator::refine;
  Locator locator;
  (locator.*refine)(to, from, bytes);
  (locator.*refine)(from, to, bytes);
  return {to, from, bytes};
}

Task copy_with_host(Call call, const MemoryRange& range, bool writes, const void* host,
                    std::size_t offset, std::size_t bytes, const TransferOptions& options) {
  require_within(call.name, range, offset, bytes);
  if (bytes == 0) return {};
  const std::array uses{writes ? write_of(range, offset, bytes) : read_of(range, offset, bytes)};
  return dispatch(
      call.blocks, {call.name, uses, options, true},
      [&] {
        require_host_pointer(host, bytes);
        const Endpoint mine = place_of(range, offset);
        return plan_copy(call, options, writes ? mine : Endpoint::of(host),
                         writes ? Endpoint::of(host) : mine, bytes);
      },
      [&] { return count_bytes(bytes) + (writes ? " to " : " from ") + describe(range); });
}

/// Runs on the stream of `to` if `to_leads`, else on that of `from`.
Task copy_between(Call call, bool to_leads, const MemoryRange& to, std::size_t to_offset,
                  const MemoryRange& from, std::size_t from_offset, std::size_t bytes,
                  const TransferOptions& options) {
  if (bytes == 0) return {};
  std::array uses{write_of(to, to_offset, bytes), read_of(from, from_offset, bytes)};
  if (!to_leads) std::swap(uses[0], uses[1]);
  return dispatch(
      call.blocks, {call.name, uses, options},
      [&] {
        return plan_copy(call, options, place_of(to, to_offset), place_of(from, from_offset),
                         bytes);
      },
      [&] { return count_bytes(bytes) + " from " + describe(from) + " to " + describe(to); });
}

Task copy_part(Call call, const MemoryRange& to, std::size_t to_offset, const MemoryRange& from,
               std::size_t from_offset, std::size_t bytes, const TransferOptions& options) {
  require_within(call.blocks ? "copy_from (source)" : "copy_from_async (source)", from, from_offset,
                 bytes);
  require_within(call.name, to, to_offset, bytes);
  return copy_between(call, true, to, to_offset, from, from_offset, bytes, options);
}

Task copy_all(Call call, const MemoryRange& to, const MemoryRange& from,
              const TransferOptions& options) {
  require_same_size(call.name, to, from);
  return copy_between(call, false, to, 0, from, 0, from.size_bytes(), options);
}

Task fill_with(Call call, const MemoryRange& range, const Pattern& value, std::size_t offset,
               std::size_t bytes, const TransferOptions& options) {
  require_within(call.name, range, offset, bytes);
  if (bytes == 0) return {};
  const std::array uses{write_of(range, offset, bytes)};
  return dispatch(
      call.blocks, {call.name, uses, options},
      [&] {
        if (bytes % value.bytes().size() != 0) {
          throw std::invalid_argument("that is not a multiple of the value's " +
                                      count_bytes(value.bytes().size()));
        }
        return Fill(place_of(range, offset), value, bytes);
      },
      [&] { return count_bytes(bytes) + " of " + describe(range); });
}

}  // namespace

void require_within(const char* operation, const MemoryRange& range, std::size_t offset,
                    std::size_t bytes) {
  if (offset <= range.size_bytes() && bytes <= range.size_bytes() - offset) return;
  throw std::out_of_range(std::string(operation) + ": " + count_bytes(bytes) + " at offset " +
                          std::to_string(offset) + (bytes == 1 ? " exceeds " : " exceed ") +
                          describe(range));
}

void require_same_size(std::string_view context, const MemoryRange& to, const MemoryRange& from) {
  if (to.size_bytes() == from.size_bytes()) return;
  throw std::invalid_argument(std::string(context) + ": the source, " + describe(from) +
                              ", and the destination, " + describe(to) + ", differ in size");
}

void copy_whole(const char* operation, const MemoryRange& to, const MemoryRange& from,
                const TransferOptions& options) {
  copy_all(blocking(operation), to, from, options);
}

void MemoryRange::copy_from_host(const void* host, std::size_t offset, std::size_t bytes,
                                 const TransferOptions& options) const {
  copy_with_host(blocking("copy_from_host"), *this, true, host, offset, bytes, options);
}

Task MemoryRange::copy_from_host_async(const void* host, std::size_t offset, std::size_t bytes,
                                       const TransferOptions& options) const {
  return copy_with_host(async("copy_from_host_async"), *this, true, host, offset, bytes, options);
}

void MemoryRange::copy_to_host(void* host, std::size_t offset, std::size_t bytes,
                               const TransferOptions& options) const {
  copy_with_host(blocking("copy_to_host"), *this, false, host, offset, bytes, options);
}

Task MemoryRange::copy_to_host_async(void* host, std::size_t offset, std::size_t bytes,
                                     const TransferOptions& options) const {
  return copy_with_host(async("copy_to_host_async"), *this, false, host, offset, bytes, options);
}

void MemoryRange::copy_from(const MemoryView& source, std::size_t source_offset, std::size_t offset,
                            std::size_t bytes, const TransferOptions& options) const {
  copy_part(blocking("copy_from"), *this, offset, source, source_offset, bytes, options);
}

Task MemoryRange::copy_from_async(const MemoryView& source, std::size_t source_offset,
                                  std::size_t offset, std::size_t bytes,
                                  const TransferOptions& options) const {
  return copy_part(async("copy_from_async"), *this, offset, source, source_offset, bytes, options);
}

void MemoryRange::copy_into(const MemoryView& destination, const TransferOptions& options) const {
  copy_whole("copy_into", destination, *this, options);
}

Task MemoryRange::copy_into_async(const MemoryView& destination,
                                  const TransferOptions& options) const {
  return copy_all(async("copy_into_async"), destination, *this, options);
}

void MemoryRange::fill(std::byte value, std::size_t offset, std::size_t bytes,
                       const TransferOptions& options) const {
  fill_with(blocking("fill"), *this, value, offset, bytes, options);
}

Task MemoryRange::fill_async(std::byte value, std::size_t offset, std::size_t bytes,
                             const TransferOptions& options) const {
  return fill_with(async("fill_async"), *this, value, offset, bytes, options);
}

void MemoryRange::fill_pattern(const Pattern& value, std::size_t offset, std::size_t bytes,
                               const TransferOptions& options) const {
  fill_with(blocking("fill_pattern"), *this, value, offset, bytes, options);
}

Task MemoryRange::fill_pattern_async(const Pattern& value, std::size_t offset, std::size_t bytes,
                                     const TransferOptions& options) const {
  return fill_with(async("fill_pattern_async"), *this, value, offset, bytes, options);
}

void MemoryRange::require_host_size(const char* operation, std::size_t bytes) const {
  if (bytes == size_) return;
  throw std::invalid_argument(std::string(operation) + ": the host's " + count_bytes(bytes) +
                              " and " + describe(*this) + " differ in size");
}

}  // namespace memlane::detail
