#include "integrations/exclusive_streams.hpp"

#include <memory>

#include <memlane/error.hpp>

namespace memlane::detail::framework {
namespace {

/// Unlike the fast path, this can ask about a per-thread stream on a thread that has no context.
bool is_capturing(const Backend& backend, NativeStream stream) {
  try {
    return backend.capture_status_here(stream) != CaptureStatus::none;
  } catch (const DeviceError&) {
    return false;  // A thread that may not ask, such as a host function's, captures nothing.
  }
}

}  // namespace

ExclusiveStreams::ExclusiveStreams(PoolCore& core, const Framework& framework) noexcept
    : core_(core), framework_(framework) {
  core.state.serves_frameworks = true;
}

StreamContext& ExclusiveStreams::open(NativeStream stream, StreamId key) {
  PoolState& pool = core_.state;
  const PoolLock lock(pool, "allocate");
  Entry& entry = *by_handle_.try_emplace(key).first;
  if (entry.second == nullptr) {
    const auto state = std::make_shared<StreamState>(pool.backend, StreamState::Exclusive{});
    entry.second = &pool.contexts.open_owned(pool.backend, stream, *state, {});
    entry.second->framework = &framework_;
    entry.second->frameworks_heaps = &framework_.heaps;
    entry.second->exclusive_handle = key;
    entry.second->exclusive_stream = Access::stream(pool.backend, stream, state);
  }
  place_of(key).store(&entry, std::memory_order_release);
  return *entry.second;
}

OwnedBlock ExclusiveStreams::find(const void* pointer) const {
  OwnedBlock found;
  core_.reports.with_block(pointer, [&](const Origin& origin, std::size_t requested) {
    if (origin.owner != nullptr && origin.owner->framework == &framework_) {
      found = {origin.owner, requested};
    }
  });
  return found;
}

OwnedBlock ExclusiveStreams::deallocate_slowly(void* pointer, StreamContext& context,
                                               bool may_be_in_capture) {
  const OwnedBlock block = find(pointer);
  if (block.owner == nullptr) return block;
  const auto address = reinterpret_cast<Address>(pointer);
  // Guard mode poisons a freed block and pass-through releases it, so all its work must end first.
  const bool leaves_at_once = core_.guarded || core_.state.settings.pass_through;
  if (leaves_at_once) core_.state.backend.drain();
  if (may_be_in_capture && is_capturing(core_.state.backend, context.exclusive_stream.native())) {
    if (block.owner != &context) {
      core_.state.with_block(
          address, [&](Block& live) { live.add_use(block.owner->timeline.open_stamp()); });
    }
    core_.deallocate(pointer, context.exclusive_stream);
  } else if (leaves_at_once) {
    core_.deallocate_idle(pointer);
  } else {
    core_.debug.recorder().note_free(address, block.owner->exclusive_stream);
    core_.deallocator.deallocate_exclusive(pointer, *block.owner);
  }
  return block;
}

}  // namespace memlane::detail::framework
