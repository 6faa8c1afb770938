#include "integrations/block_users.hpp"

#include <utility>

#include "integrations/stream_users.hpp"

namespace memlane::detail::framework {

void BlockUsers::add_stream(const void* pointer, StreamRef stream) {
  const Device device = Device::cuda(stream.gpu);
  if (device != pool_.device() || !can_be_kept(stream)) {
    // The context may have changed by the free, and a capture may have ended.
    record_use_now(pool_, pointer, stream);
    return add_late(pointer, stream);
  }
  std::unique_lock lock(mutex_);
  Stream& kept = kept_streams_[stream.handle];
  if (!kept) kept = Stream::borrow(device, stream.handle, std::make_shared<char>());
  lock.unlock();
  backend_.note_user(kept.native());
  record_use(pool_, pointer, kept);
}

void BlockUsers::add_context(const void* pointer, std::shared_ptr<const void> use) {
  const std::lock_guard guard(mutex_);
  late_[pointer].context = std::move(use);
  has_late_ = true;
}

void BlockUsers::add_current_context(const void* pointer) {
  try {
    static_cast<void>(backend_.use_current_context());
  } catch (const std::bad_alloc&) {
    return backend_.drain();  // No later barrier would know of it.
  } catch (const DeviceError&) {
    return;  // As for `is_under_another_context`.
  }
  // A framework takes a recorded null stream for the one that is current at the free.
  if (const std::lock_guard guard(mutex_); !kept_streams_.contains(nullptr)) return;
  bool is_recorded = false;
  pool_.core().state.with_block(reinterpret_cast<Address>(pointer),
                                [&](const Block& block) { is_recorded = block.uses != nullptr; });
  if (is_recorded && streams_.find(pointer).owner != nullptr) add_late(pointer, {backend_.index()});
}

void BlockUsers::add_late(const void* pointer, StreamRef stream) {
  const std::lock_guard guard(mutex_);
  add_once(late_[pointer].streams, stream);
  has_late_ = true;
}

void BlockUsers::record_late(const void* pointer) {
  std::unique_lock lock(mutex_);
  const auto entry = late_.extract(pointer);
  has_late_ = !late_.empty();
  lock.unlock();
  if (entry.empty()) return;
  record_uses_at_free(pool_, pointer, entry.mapped().streams);
}

}  // namespace memlane::detail::framework
