// The public handles.
#include <memlane/pool.hpp>

#include <array>
#include <stdexcept>
#include <string>
#include <utility>

#include <memlane/detail/validate.hpp>

#include "base/per_process.hpp"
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
  return core_->reclaimer.trim(keep_bytes);
}

bool Pool::owns(const void* pointer) const {
  core_->state.backend.require_usable("owns");
  return core_->reports.with_block(pointer,
                                   [](detail::Origin& /*origin*/, std::size_t /*bytes*/) {});
}

Arena Pool::create_arena() const { return {*this, core_->create_arena()}; }

PoolStats Pool::stats() const { return core_->reports.stats(); }

void Pool::reset_peaks() const { core_->reports.reset_peaks(); }

std::vector<Allocation> Pool::snapshot() const { return core_->reports.snapshot(); }

GuardMode Pool::guard() const noexcept { return core_->state.settings.guard; }

std::vector<std::string> Pool::check_guards() const { return core_->debug.check_guards(); }

std::optional<std::size_t> Pool::limit() const { return core_->reports.limit(); }

void Pool::set_limit(std::optional<std::size_t> limit) const { core_->set_limit(limit); }

void Pool::set_out_of_memory_callback(OutOfMemoryCallback callback) const {
  core_->reclaimer.set_callback(std::move(callback));
}

Device Pool::device() const noexcept { return detail::Access::device(core_->state.backend); }

MemoryKind Pool::kind() const noexcept { return core_->state.settings.kind; }

Arena::Arena(const Pool& pool, std::shared_ptr<detail::ArenaState> state) noexcept
    : pool_(pool), state_(std::move(state)) {}

void* Arena::allocate(std::size_t bytes, const Stream& stream, std::size_t alignment) const {
  return pool_.core().allocate(bytes, stream, alignment, state_.get(), detail::current_origin());
}

void Arena::share_with_capture(const Stream& stream) const {
  constexpr const char* kOperation = "Arena::share_with_capture";
  pool_.core().state.backend.require_usable(kOperation);
  detail::CallContext call;
  pool_.core().streams.for_allocation(call, stream, kOperation, state_.get());
  if (call.kind != detail::CallContext::Kind::captured) {
    throw std::invalid_argument(std::string(kOperation) + ": the stream is not being captured");
  }
}

std::size_t Arena::reserved_bytes() const { return pool_.core().reports.reserved_by(*state_); }

void detail::validate(const Pool& pool) {
  PoolState& state = pool.core().state;
  const PoolLock lock(state, "validate");
  state.validate();
}

}  // namespace memlane
