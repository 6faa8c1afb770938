#include "memory/storage.hpp"

#include <atomic>
#include <bit>
#include <limits>
#include <mutex>
#include <stdexcept>
#include <utility>

#include <memlane/error.hpp>

#include "base/at_scope_end.hpp"
#include "base/message.hpp"
#include "base/striped_lock.hpp"
#include "device/access.hpp"
#include "memory/describe.hpp"
#include "pool/growing_blocks.hpp"
#include "pool/named_blocks.hpp"
#include "sync/custody.hpp"
#include "transfer/outlast.hpp"

namespace memlane::detail {
namespace {

/// Never zero and, unlike a thread's id, never reused.
std::uint64_t this_thread_serial() noexcept {
  static std::atomic<std::uint64_t> last{0};
  thread_local const std::uint64_t serial = last.fetch_add(1, std::memory_order_relaxed) + 1;
  return serial;
}

std::uint64_t thread_of(const Stream& stream) noexcept {
  return stream.native() == handle_of(DefaultStream::per_thread) ? this_thread_serial() : 0;
}

/// The stream that memory of `device` gets when `stream` is asked for.
Stream bind(Stream stream, const Device& device) {
  if (!stream) return device.default_stream();
  const Backend* backend = Access::backend(stream);
  if (backend == nullptr) return Stream::borrow(device, stream.native());
  if (backend != &Access::backend(device)) {
    throw std::invalid_argument("the stream belongs to " + backend->name());
  }
  return stream;
}

Pool choose_pool(const Device& device, const BufferOptions& options) {
  if (!options.pool) return device.pool(options.kind.value_or(MemoryKind::device));
  const Pool& pool = *options.pool;
  if (pool.device() != device) {
    throw std::invalid_argument("the pool belongs to " + to_string(pool.device()));
  }
  if (options.kind && canonical_kind(device, *options.kind) != pool.kind()) {
    throw std::invalid_argument("the pool holds " + to_string(pool.kind()) + " memory, not " +
                                to_string(*options.kind));
  }
  return pool;
}

/// Makes later work on `next` follow the work queued so far on `previous`, of the same device.
void hand_over(const Stream& previous, const Stream& next) {
  Backend& backend = *Access::backend(next);
  backend.require_usable("Stream::wait");
  if (previous == next) return;
  const CaptureStatus before = backend.capture_status(previous.native());
  const CaptureStatus after = backend.capture_status(next.native());
  if (before == CaptureStatus::none) {
    // A graph cannot wait for work outside it, so the host does.
    if (after != CaptureStatus::none) return previous.synchronize();
  } else if (before != CaptureStatus::active || after != CaptureStatus::active ||
             backend.capture_id(previous.native()) != backend.capture_id(next.native())) {
    throw CaptureError("its stream is being captured into a graph, and the new one is not in it");
  }
  next.wait(previous.record());
}

/// Returns the pages of a growing block that has been freed.
void release_arena(const Pool& pool, std::shared_ptr<const void>& arena) noexcept {
  if (!arena) return;
  arena.reset();
  release_dropped(pool);
}

/// Frees a block, on the default stream, when it is destroyed.
class PendingFree {
 public:
  PendingFree(const Pool& pool, void* block, std::shared_ptr<const void> arena) noexcept
      : pool_(pool), block_(block), arena_(std::move(arena)) {}
  PendingFree(const PendingFree&) = delete;
  PendingFree& operator=(const PendingFree&) = delete;
  ~PendingFree() {
    try {
      pool_.deallocate(block_);
    } catch (...) {
      report_current_exception("a buffer could not be freed");
    }
    release_arena(pool_, arena_);
  }

 private:
  Pool pool_;
  void* block_;
  std::shared_ptr<const void> arena_;
};

}  // namespace

Storage::Storage(std::size_t bytes, const Device& device, BufferOptions&& options)
    : size_(bytes), alignment_(options.alignment), device_(device), name_(std::move(options.name)) {
  try {
    if (!std::has_single_bit(alignment_)) {
      throw std::invalid_argument("alignment " + std::to_string(alignment_) +
                                  " is not a power of two");
    }
    pool_ = choose_pool(device, options);
    kind_ = pool_->kind();
    const bool for_host_at_once = !options.stream && device.is_host_accessible(kind_);
    stream_ = bind(std::move(options.stream), device);
    stream_thread_ = thread_of(stream_);
    const Stream none;
    data_ = allocate_named(*pool_, bytes, for_host_at_once ? none : stream_, alignment_, name_);
  } catch (...) {
    rethrow_within("DeviceMemory: cannot make " + describe("a buffer", name_, bytes, device));
  }
}

Storage::Storage(std::size_t bytes, const Device& device, GrowableOptions&& options)
    : size_(0), device_(device), name_(std::move(options.name)) {
  try {
    pool_ = choose_pool(device, {.pool = std::move(options.pool)});
    kind_ = pool_->kind();
    if (options.max_bytes && bytes > *options.max_bytes) {
      throw std::out_of_range("its maximum is " + describe_bytes(*options.max_bytes));
    }
    stream_ = bind(std::move(options.stream), device);
    stream_thread_ = thread_of(stream_);
    GrowingBlock block = allocate_growing(*pool_, bytes, options.max_bytes, name_);
    data_ = block.pointer;
    size_ = block.max_bytes;
    arena_ = std::move(block.arena);
  } catch (...) {
    rethrow_within("GrowableMemory: cannot make " + describe("a buffer", name_, bytes, device));
  }
}

Storage::Storage(void* pointer, std::size_t bytes, const Device& device, BorrowOptions&& options)
    : data_(pointer),
      size_(bytes),
      device_(device),
      owner_(std::move(options.owner)),
      name_(std::move(options.name)) {
  try {
    if (pointer == nullptr && bytes != 0) throw std::invalid_argument("the pointer is null");
    const auto address = reinterpret_cast<std::uintptr_t>(pointer);
    if (bytes > std::numeric_limits<std::uintptr_t>::max() - address) {
      throw std::invalid_argument("from " + describe_pointer(pointer) + " the addresses wrap");
    }
    kind_ = canonical_kind(device, options.kind);
    stream_ = bind(std::move(options.stream), device);
    stream_thread_ = thread_of(stream_);
  } catch (...) {
    rethrow_within("MemoryView::borrow: cannot view " +
                   describe("the memory", name_, bytes, device));
  }
}

Storage::~Storage() {
  outlast_tasks(tasks_, pool_ ? &*pool_ : nullptr, data_, owner_);
  if (!pool_) return;
  try {
    if (LateDrop::may_have_outlived(stream_)) {
      free_after_drain();
    } else {
      pool_->deallocate(data_, ordering_stream_unlocked());
    }
  } catch (...) {
    report_current_exception("a buffer could not be freed");
    forget_name(*pool_, data_, name_);
  }
  release_arena(*pool_, arena_);
}

void Storage::free_after_drain() {
  forget_name(*pool_, data_, name_);
  auto custody = std::make_unique<Custody>(nullptr);
  custody->owner = std::make_shared<PendingFree>(*pool_, data_, std::move(arena_));
  release_after_drain(std::move(custody), Access::backend(device_));
}

Use Storage::use(const void* begin, std::size_t bytes, bool writes) {
  return {.handovers = tasks_.handovers(),
          .stream = ordering_stream(),
          .tasks = &tasks_,
          .tasks_before = tasks_.count(),
          .reach = {reinterpret_cast<Address>(begin), bytes, writes},
          .pool = pool_ ? &*pool_ : nullptr,
          .block = data_,
          .has_owner = owner_.use_count() != 0,
          .is_callers_host_memory =
              !pool_ && owner_.use_count() == 0 && device_.is_host_accessible(kind_)};
}

std::string Storage::name() const {
  const std::lock_guard guard(striped_lock(this));
  return name_;
}

void Storage::set_name(std::string name) {
  const auto change = [&] {
    const std::lock_guard guard(striped_lock(this));
    name_.swap(name);
  };
  pool_ ? rename_block(*pool_, data_, name, change) : change();
}

Stream Storage::stream() const {
  const std::lock_guard guard(striped_lock(this));
  return stream_;
}

Stream Storage::ordering_stream() const {
  const std::lock_guard guard(striped_lock(this));
  return ordering_stream_unlocked();
}

Stream Storage::ordering_stream_unlocked() const {
  const bool within_reach = stream_thread_ == 0 || stream_thread_ == this_thread_serial();
  return within_reach ? stream_ : device_.default_stream();
}

void Storage::set_stream(const Stream& stream) {
  tasks_.note_handover();
  const AtScopeEnd handed_over([this] { tasks_.note_handover(); });
  Stream next;  // Takes the old stream, so that it closes after the lock is released.
  try {
    next = bind(stream, device_);
    hand_over(ordering_stream(), next);
  } catch (...) {
    rethrow_within("set_stream: cannot move " + describe("the buffer", name(), size_, device_));
  }
  const std::lock_guard guard(striped_lock(this));
  std::swap(stream_, next);
  stream_thread_ = thread_of(stream_);
}

}  // namespace memlane::detail
