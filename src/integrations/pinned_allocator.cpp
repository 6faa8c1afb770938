#include <atomic>
#include <iterator>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include <memlane/detail/framework.hpp>
#include <memlane/error.hpp>

#include "base/message.hpp"
#include "device/gpu.hpp"
#include "integrations/gauges.hpp"
#include "integrations/stream_users.hpp"

namespace memlane::detail::framework {
namespace {

constexpr std::size_t kLeastStranded = 256 * kMiB;
constexpr std::size_t kSector = 512;
constexpr std::size_t kHostPage = 4096;

/// Pinned chunks cannot be joined, so requests that keep growing would strand one after another,
/// and releasing those would wait for the whole device. One larger chunk serves many of them.
void grow_ahead(const Pool& pool, std::size_t bytes) {
  try {
    pool.core().deallocate_idle(pool.allocate(bytes));
  } catch (const OutOfMemory&) {
    // The request at hand has its memory.
  }
}

}  // namespace

void share_pinned_with_children() noexcept { children_share_pinned.store(true); }

PinnedBlock allocate_pinned(const Pool& pool, std::size_t bytes) {
  std::shared_ptr<const void> context = pool.core().state.backend.use_current_context();
  return {pool.allocate(bytes, {}, bytes >= kHostPage ? kHostPage : kSector), std::move(context)};
}

void deallocate_pinned(const Pool& pool, PinnedBlock block, StreamRef own, StreamRef current) {
  void* pointer = block.pointer;
  const std::shared_ptr<const void> until_freed = std::move(block.context);
  const Device device = pool.device();
  if (Access::backend(device).is_lost()) return;
  const auto follow = [&](StreamRef user, Joining joining) {
    if (!user.is_lasting) return;
    if (device.type() == DeviceType::cuda && !can_be_kept(user)) {
      if (joining == Joining::yes) keep_for_capture(pool, pointer, user);
      return record_use_now(pool, pointer, user);
    }
    const Stream stream = user.handle != nullptr ? Stream(user.handle) : device.default_stream();
    pool.core().record_use(pointer, stream, joining);
  };
  try {
    if (!current.is_lasting || own.handle != current.handle) follow(own, Joining::no);
    follow(current, Joining::yes);
  } catch (const DeviceError&) {
    // The driver may refuse a host function's thread. The framework's own pool waits for nothing.
  }
  pool.core().deallocate_idle(pointer);
}

struct PinnedAllocator::State {
  struct Block {
    std::size_t size;
    Pool pool;
    std::shared_ptr<const void> context;  ///< The `PinnedBlock`'s.
    std::vector<StreamRef> users = {};
  };

  [[nodiscard]] std::vector<Pool> pools_in_use() {
    const std::lock_guard guard(mutex);
    std::vector<Pool> all;
    // NOLINTNEXTLINE(performance-inefficient-vector-operation): there is one for each GPU.
    for (const auto& [gpu, pool] : pools) all.push_back(pool);
    return all;
  }

  [[nodiscard]] Gauge reserved() {
    Gauge sum;
    for (const Pool& pool : pools_in_use()) sum += reserved_by(pool);
    return sum;
  }

  std::function<Pool(int)> pool_of;
  /// Any GPU in use. It is lost in a forked child, which must not take the lock.
  std::atomic<const Backend*> some_gpu{nullptr};

  std::mutex mutex;  // For the rest. No pool is called under it.
  std::map<int, Pool> pools;
  std::map<Address, Block> live;
  Usage usage;
  Gauge reserved_at_reset;
};

PinnedAllocator::PinnedAllocator(std::function<Pool(int)> pool_of)
    : state_(std::make_unique<State>()) {
  state_->pool_of = std::move(pool_of);
  share_pinned_with_children();
}

PinnedAllocator::~PinnedAllocator() = default;

void* PinnedAllocator::allocate(std::size_t bytes, int gpu) {
  State& state = *state_;
  const Pool pool = state.pool_of ? state.pool_of(gpu) : Device::cuda(gpu).pool(MemoryKind::pinned);
  // Small blocks share chunks of one size, so they strand none, and need not take the pool's lock.
  const bool may_strand = bytes >= kLargestSmall;
  const std::size_t reserved_before = may_strand ? reserved_by(pool).current : 0;
  state.some_gpu.store(&Access::backend(pool.device()));
  auto [pointer, context] = allocate_pinned(pool, bytes);
  try {
    const std::size_t reserved = may_strand ? reserved_by(pool).current : 0;
    if (reserved > reserved_before &&
        reserved > 2 * pool.stats().peak_live_bytes + kLeastStranded) {
      grow_ahead(pool, 2 * bytes);
    }
    const std::lock_guard guard(state.mutex);
    state.pools.try_emplace(gpu, pool);
    state.live.emplace(reinterpret_cast<Address>(pointer),
                       State::Block{bytes, pool, std::move(context)});
    add_block(state.usage, bytes, bytes);
  } catch (...) {
    pool.core().deallocate_idle(pointer);
    throw;
  }
  return pointer;
}

void PinnedAllocator::deallocate(void* pointer) noexcept {
  State& state = *state_;
  try {
    if (const Backend* gpu = state.some_gpu.load(); gpu == nullptr || gpu->is_lost()) return;
    std::unique_lock lock(state.mutex);
    const auto entry = state.live.extract(reinterpret_cast<Address>(pointer));
    if (entry.empty()) return;
    const State::Block& block = entry.mapped();
    remove_block(state.usage, block.size, block.size);
    lock.unlock();
    record_uses_at_free(block.pool, pointer, block.users);
    block.pool.core().deallocate_idle(pointer);
  } catch (const DeviceError&) {
    // The GPU has failed or shut down. The block stays out of use.
  } catch (...) {
    report_current_exception("freeing a framework's pinned block");
  }
}

bool PinnedAllocator::record_stream(const void* inside, StreamRef stream) {
  const auto address = reinterpret_cast<Address>(inside);
  std::unique_lock lock(state_->mutex);
  const auto above = state_->live.upper_bound(address);
  if (above == state_->live.begin()) return false;
  auto& [start, block] = *std::prev(above);
  if (address - start >= block.size) return false;
  add_once(block.users, stream);
  lock.unlock();
  keep_for_own_capture(block.pool, reinterpret_cast<void*>(start), stream);
  // By the free, another context may be current.
  if (is_default_handle(native_of(stream.handle)) &&
      !can_borrow(Device::cuda(stream.gpu), stream.handle)) {
    record_use_now(block.pool, reinterpret_cast<void*>(start), stream);
  }
  return true;
}

void PinnedAllocator::release_cached() {
  for (const Pool& pool : state_->pools_in_use()) framework::release_cached(pool);
}

PinnedAllocator::Stats PinnedAllocator::stats() const {
  const Gauge reserved = state_->reserved();
  const std::lock_guard guard(state_->mutex);
  return {state_->usage, since(state_->reserved_at_reset, reserved)};
}

void PinnedAllocator::reset_peaks() {
  for (const Pool& pool : state_->pools_in_use()) pool.reset_peaks();
  const std::lock_guard guard(state_->mutex);
  reset_peaks_of(state_->usage);
}

void PinnedAllocator::reset_totals() {
  const Gauge reserved = state_->reserved();
  const std::lock_guard guard(state_->mutex);
  reset_totals_of(state_->usage);
  state_->reserved_at_reset = reserved;
}

}  // namespace memlane::detail::framework
