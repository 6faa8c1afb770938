// Hands an operation on buffers to the transfer layer, and names them in its errors.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include <memlane/memory_view.hpp>

#include "memory/describe.hpp"
#include "memory/range_access.hpp"
#include "pool/paused_addresses.hpp"
#include "pool/transfer_calls.hpp"
#include "transfer/blocking.hpp"
#include "transfer/endpoint.hpp"
#include "transfer/start.hpp"

namespace memlane::detail {

/// A public call: one of a blocking and asynchronous pair.
struct Call {
  const char* name;
  bool blocks;
};

[[nodiscard]] constexpr Call blocking(const char* name) noexcept { return {name, true}; }
[[nodiscard]] constexpr Call async(const char* name) noexcept { return {name, false}; }

inline void require_host_pointer(const void* host, std::size_t bytes) {
  require_range("the host pointer", host, bytes);
  check_unpaused(host, bytes);
}

// For these three, the range has storage.

[[nodiscard]] inline Endpoint place_of(const MemoryRange& range, std::size_t offset = 0) noexcept {
  const Storage& storage = *RangeAccess::storage(range);
  return Endpoint::of(range.data<std::byte>() + offset, storage.device(), storage.kind());
}

[[nodiscard]] inline Use read_of(const MemoryRange& range, std::size_t offset, std::size_t bytes) {
  return RangeAccess::storage(range)->use(range.data<std::byte>() + offset, bytes, false);
}

[[nodiscard]] inline Use write_of(const MemoryRange& range, std::size_t offset, std::size_t bytes) {
  return RangeAccess::storage(range)->use(range.data<std::byte>() + offset, bytes, true);
}

template <typename Concrete>
[[nodiscard]] Operation& operation_in(Concrete& made) noexcept {
  return made;
}
[[nodiscard]] inline Operation& operation_in(std::unique_ptr<Operation>& made) noexcept {
  return *made;
}

template <typename Concrete>
[[nodiscard]] std::unique_ptr<Operation> on_heap(Concrete made) {
  return std::make_unique<Concrete>(std::move(made));
}
[[nodiscard]] inline std::unique_ptr<Operation> on_heap(std::unique_ptr<Operation> made) noexcept {
  return made;
}

/// `make` gives the operation, as a `unique_ptr` or, to spare a blocking call the allocation, as a
/// value. `describe` gives the words that follow the call's name in an error thrown at the call.
template <typename Make, typename Describe>
Task dispatch(bool blocks, const Request& request, Make make, Describe describe) {
  Task task;
  try {
    const TransferCall under_way;
    for (const Use& use : request.uses) {
      check_unpaused(reinterpret_cast<const void*>(use.reach.begin), use.reach.bytes);
    }
    auto made = make();
    if (blocks && !request.options.stop.stop_possible()) {
      perform(operation_in(made), request);
      return task;
    }
    task = start(on_heap(std::move(made)), request);
  } catch (...) {
    rethrow_within(std::string(request.name) + ": " + describe());
  }
  if (blocks) wait_as_blocking_call(task);
  return task;
}

}  // namespace memlane::detail
