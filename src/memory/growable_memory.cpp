#include <memlane/growable_memory.hpp>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <set>
#include <stdexcept>
#include <utility>

#include "base/message.hpp"
#include "base/striped_lock.hpp"
#include "memory/describe.hpp"
#include "memory/range_access.hpp"
#include "pool/growing_blocks.hpp"
#include "pool/named_blocks.hpp"
#include "transfer/blocking.hpp"

namespace memlane {

using detail::RangeAccess;
using detail::Storage;

/// The buffer and its views share it, and the views may go on any thread.
struct GrowableMemory::State {
  State(std::size_t bytes, const Device& device, GrowableOptions&& options)
      : has_own_maximum(options.max_bytes),
        storage(bytes, device, std::move(options)),
        size(bytes) {}

  [[nodiscard]] std::size_t viewed_bytes() const {
    const std::lock_guard guard(detail::striped_lock(&view_ends));
    return view_ends.empty() ? 0 : *view_ends.rbegin();
  }

  /// Why it cannot grow past its maximum, unless that is plain.
  [[nodiscard]] const char* reason_for_maximum() const noexcept {
    if (has_own_maximum || storage.size() == detail::capacity_of(*storage.pool())) return "";
    return ", since the process was short of addresses when it was made; set max_bytes for more";
  }

  bool has_own_maximum;
  Storage storage;
  std::atomic<std::size_t> size;
  std::multiset<std::size_t> view_ends;  // Under its striped lock.
};

GrowableMemory::GrowableMemory(std::size_t bytes, const Device& device, GrowableOptions options)
    : state_(std::make_shared<State>(bytes, device, std::move(options))) {
  RangeAccess::assign(whole_, {state_, &state_->storage});
}

GrowableMemory::GrowableMemory(GrowableMemory&& other) noexcept = default;
GrowableMemory& GrowableMemory::operator=(GrowableMemory&& other) noexcept = default;
GrowableMemory::~GrowableMemory() = default;

std::size_t GrowableMemory::size_bytes() const noexcept { return state_ ? state_->size.load() : 0; }

void GrowableMemory::resize(std::size_t bytes) try {
  if (bytes > max_bytes()) {
    throw std::out_of_range("its maximum is " + detail::describe_bytes(max_bytes()) +
                            (state_ ? state_->reason_for_maximum() : ""));
  }
  if (!state_) return;
  Storage& storage = state_->storage;
  detail::resize_block(*storage.pool(), data(), bytes, state_->viewed_bytes(), [&] {
    const std::size_t reserved = std::min(max_bytes(), detail::capacity_of(*storage.pool()));
    detail::finish_work_before(storage.use(data<std::byte>() + bytes, reserved - bytes, true));
  });
  state_->size = bytes;
} catch (...) {
  detail::rethrow_within("resize: cannot give " + detail::count_bytes(bytes) + " to " +
                         detail::describe("a buffer", name(), size_bytes(), device()));
}

MemoryView GrowableMemory::view(std::size_t offset, std::size_t bytes) const {
  const std::size_t size = size_bytes();
  if (offset > size || bytes > size - offset) {
    throw std::out_of_range("view: " + detail::count_bytes(bytes) + " at offset " +
                            std::to_string(offset) + " exceed " +
                            detail::describe("a buffer", name(), size, device()));
  }
  if (!state_) return {};
  std::unique_lock guard(detail::striped_lock(&state_->view_ends));
  const auto end = state_->view_ends.insert(offset + bytes);
  guard.unlock();
  // The view, its copies and its parts count their references apart from the others.
  MemoryView all;
  RangeAccess::assign(all,
                      {&state_->storage, [state = state_, end](Storage* /*storage*/) {
                         const std::lock_guard erasing(detail::striped_lock(&state->view_ends));
                         state->view_ends.erase(end);
                       }});
  return all.view(offset, bytes);
}

}  // namespace memlane
