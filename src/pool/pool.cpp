// The public handles.
#include <memlane/pool.hpp>

#include <array>
#include <utility>

#include "device/per_process.hpp"
#include "pool/pool_core.hpp"
#include "pool/registry.hpp"

namespace memlane {

Pool Device::pool(MemoryKind kind) const {
  using Owner = std::shared_ptr<detail::PoolCore>;
  constexpr std::size_t kMostDevices = 256;
  constexpr auto kKinds = static_cast<std::size_t>(MemoryKind::managed) + 1;
  using Slot = detail::Immortal<Owner>;
  static constinit std::array<std::array<Slot, kKinds>, kMostDevices> pools;
  // A forked child cannot allocate from its parent's shared memory.
  static constinit detail::PerProcess<std::array<Slot, kMostDevices>> shared_pools;

  kind = detail::canonical_kind(*this, kind);
  const auto device = static_cast<std::size_t>(type() == DeviceType::cpu ? 0 : index() + 1);
  Slot& slot = kind == MemoryKind::shared ? shared_pools.get().at(device)
                                          : pools.at(device).at(static_cast<std::size_t>(kind));
  const Owner& owner =
      slot.get([&] { return new Owner(detail::open_pool(*this, {.kind = kind})); });
  // The pool is immortal, so the handle counts no references and threads share no counter.
  return Pool(Owner(Owner(), owner.get()));
}

Pool::Pool(const Device& device, PoolOptions options)
    : core_(detail::open_pool(device, std::move(options))) {}

Pool::Pool(std::shared_ptr<detail::PoolCore> core) noexcept : core_(std::move(core)) {}

void* Pool::allocate(std::size_t bytes, const Stream& stream, std::size_t alignment) const {
  return core_->allocate(bytes, stream, alignment, nullptr, detail::current_origin());
}

void Pool::deallocate(void* pointer, const Stream& stream) const {
  core_->deallocate(pointer, stream);
}

void Pool::record_use(const void* pointer, const Stream& stream) const {
  core_->record_use(pointer, stream);
}

std::size_t Pool::trim(std::size_t keep_bytes) const {
  detail::reap_pools();
  return core_->trim(keep_bytes);
}

std::size_t Pool::pause(const PauseOptions& options) const {
  return core_->pauses().pause(options);
}

void Pool::resume(std::string_view tag) const { core_->pauses().resume(tag); }

bool Pool::is_paused(std::string_view tag) const { return core_->pauses().has(tag); }

bool Pool::owns(const void* pointer) const { return core_->owns(pointer); }

Arena Pool::create_arena() const { return {*this, core_->create_arena()}; }

PoolStats Pool::stats() const { return core_->stats(); }

void Pool::reset_peaks() const { core_->reset_peaks(); }

std::vector<Allocation> Pool::snapshot() const { return core_->inventory().snapshot(); }

GuardMode Pool::guard() const noexcept { return core_->guard(); }

std::vector<std::string> Pool::check_guards() const { return core_->check_guards(); }

std::optional<std::size_t> Pool::limit() const { return core_->limit(); }

void Pool::set_limit(std::optional<std::size_t> limit) const { core_->set_limit(limit); }

void Pool::set_out_of_memory_callback(OutOfMemoryCallback callback) const {
  core_->set_callback(std::move(callback));
}

Device Pool::device() const noexcept { return detail::Access::device(core_->backend()); }

MemoryKind Pool::kind() const noexcept { return core_->kind(); }

Arena::Arena(const Pool& pool, std::shared_ptr<detail::ArenaState> state) noexcept
    : pool_(pool), state_(std::move(state)) {}

void* Arena::allocate(std::size_t bytes, const Stream& stream, std::size_t alignment) const {
  return pool_.core_->allocate(bytes, stream, alignment, state_.get(), detail::current_origin());
}

void Arena::share_with_capture(const Stream& stream) const {
  pool_.core_->share_with_capture(*state_, stream);
}

std::size_t Arena::reserved_bytes() const { return pool_.core_->reserved_by(*state_); }

}  // namespace memlane
