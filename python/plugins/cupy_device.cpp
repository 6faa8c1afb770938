#include "cupy_device.hpp"

#include <atomic>

#include <memlane/error.hpp>

#include "gil.hpp"

namespace memlane::plugins {
namespace {

using detail::framework::allocate_on_grain;
using Life = CupyStream::Life;

/// Unlike a thread's id, never reused.
std::uint64_t this_thread() noexcept {
  static constinit std::atomic<std::uint64_t> last{0};
  static constinit thread_local std::uint64_t number = 0;
  if (number == 0) number = last.fetch_add(1) + 1;
  return number;
}

}  // namespace

CupyDevice::CupyDevice(const Device& device, int index, CupyCurrent current, nb::object owns_handle,
                       nb::object synchronize)
    : device_(device),
      pool_(device.pool()),
      index_(index),
      current_(std::move(current)),
      synchronize_(std::move(synchronize)),
      streams_(device, std::move(owns_handle)) {
  detail::framework::avoid_stream_waits(pool_);
}

Pool CupyDevice::pool(MemoryKind kind) const {
  return kind == MemoryKind::device ? pool_ : device_.pool(kind);
}

const std::shared_ptr<const CupyStream>& CupyDevice::current_stream() {
  return streams_.find(current_.stream(index_));
}

std::unique_ptr<CupyBlock> CupyDevice::allocate(std::size_t bytes, MemoryKind kind) {
  auto block = std::make_unique<CupyBlock>(CupyBlock{this, kind, nullptr, bytes, current_stream()});
  if (block->stream->life == Life::per_thread) block->thread = this_thread();
  if (block->stream->life != Life::kept) free_parked_beside(*block);
  if (try_allocate(*block)) return block;

  // The second pass takes what the first one's finalizers let go.
  const nb::object collect = nb::module_::import_("gc").attr("collect");
  collect();
  collect();
  free_all_parked();
  return try_allocate(*block) ? std::move(block) : nullptr;
}

bool CupyDevice::try_allocate(CupyBlock& block) {
  const bool on_device = block.kind == MemoryKind::device;
  const std::size_t counted = on_device ? block.bytes : 0;
  if (on_device && limit_ != 0 && (counted > limit_ || used_bytes_ > limit_ - counted)) {
    return false;
  }
  used_bytes_ += counted;  // Before another thread can run, so that the limit holds.
  try {
    without_gil([&] {
      // The host writes to pinned memory at once, so that must have no pending work.
      block.pointer = on_device ? allocate_on_grain(pool_, block.bytes, block.stream->stream)
                                : pool(block.kind).allocate(block.bytes);
    });
    return true;
  } catch (const OutOfMemory&) {
    used_bytes_ -= counted;
    return false;
  } catch (...) {
    used_bytes_ -= counted;
    throw;
  }
}

void CupyDevice::free(std::unique_ptr<CupyBlock> block) noexcept {
  if (block->kind == MemoryKind::device) used_bytes_ -= block->bytes;
  try {
    record_current_stream(*block);
    const CupyStream& own = *block->stream;
    if (own.life == Life::kept ||
        (own.life == Life::per_thread && block->thread == this_thread())) {
      pool(block->kind).deallocate(block->pointer, own.stream);
    } else {
      Blocks& parked = parked_[{own.stream.native(), block->thread}];
      parked.push_back(std::move(block));
    }
  } catch (const abi::__forced_unwind&) {
    park_thread();
  } catch (...) {
    // The device has failed, or this is a forked child. The block stays out of use.
  }
}

// CuPy's own pool gives a block only to the stream that allocated it, which covers many programs
// that use it on another. Here every stream may get it, so the one in use holds it back too.
void CupyDevice::record_current_stream(const CupyBlock& block) {
  const nb::error_scope pending_error;
  const CupyStream* current = nullptr;
  try {
    current = current_stream().get();
  } catch (const nb::python_error&) {
    return;  // Python or this thread is shutting down.
  }
  if (current->life == Life::foreign) return;
  if (current != block.stream.get() ||
      (current->life == Life::per_thread && block.thread != this_thread())) {
    pool(block.kind).record_use(block.pointer, current->stream);
  }
}

void CupyDevice::free_parked_beside(const CupyBlock& block) {
  const Stream& stream = block.stream->stream;
  const auto parked = parked_.extract({stream.native(), block.thread});
  if (!parked) return;
  for (const auto& each : parked.mapped()) pool(each->kind).deallocate(each->pointer, stream);
}

void CupyDevice::free_all_parked() {
  if (parked_.empty()) return;
  // The wait does not cover what other threads park during it.
  auto waiting = std::exchange(parked_, {});
  const auto park_again = [&] {
    for (auto& [key, blocks] : waiting) {
      for (auto& block : blocks) parked_[key].push_back(std::move(block));
    }
  };
  try {
    if (!nb::cast<bool>(synchronize_())) return park_again();
  } catch (...) {
    park_again();
    throw;
  }
  for (const auto& [key, blocks] : waiting) {
    for (const auto& block : blocks) pool(block->kind).deallocate(block->pointer);
  }
}

void CupyDevice::release(MemoryKind kind) {
  free_all_parked();
  std::vector<Stream> streams = streams_.kept();
  streams.push_back(device_.default_stream());
  if (const CupyStream& current = *current_stream(); current.life == Life::per_thread) {
    streams.push_back(current.stream);
  }
  without_gil([&] {
    pool(kind).trim();  // This records the events that the second pass finds complete.
    for (const Stream& stream : streams) {
      try {
        stream.synchronize();
      } catch (const CaptureError&) {
        // What it has freed stays in the pool.
      }
    }
    streams.clear();
    pool(kind).trim();
  });
  streams_.sweep();
}

}  // namespace memlane::plugins
