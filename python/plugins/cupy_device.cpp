#include "cupy_device.hpp"

#include <cstdint>
#include <utility>

#include <memlane/error.hpp>

#include "gil.hpp"

namespace memlane::plugins {
namespace {

constexpr std::uintptr_t kLegacyHandle = 1;
constexpr std::uintptr_t kPerThreadHandle = 2;

void collect_garbage() {
  // The second pass takes what the first one's finalizers let go.
  const nb::object collect = nb::module_::import_("gc").attr("collect");
  if (nb::cast<std::size_t>(collect()) != 0) collect();
}

}  // namespace

CupyDevice::CupyDevice(const Pool& pool, int index, CupyCurrent current, nb::object owns_handle)
    : device_(pool.device()),
      allocator_(pool),
      index_(index),
      current_(std::move(current)),
      owns_handle_(std::move(owns_handle)) {
  // The other framework could not get its memory back from CuPy's garbage.
  allocator_.before_taking_from_others([] { with_gil_again(collect_garbage); });
}

CupyDevice::StreamRef CupyDevice::describe(nb::handle stream) {
  if (latest_object_.is(stream)) return latest_;
  const auto number = nb::cast<std::uintptr_t>(stream.attr("ptr"));
  const StreamRef described{
      index_, number > kLegacyHandle ? reinterpret_cast<NativeStream>(number) : nullptr,
      number <= kPerThreadHandle || nb::cast<bool>(owns_handle_(stream))};
  // Dropping the last one runs Python code, which may come back here.
  const nb::object previous = std::exchange(latest_object_, nb::borrow(stream));
  latest_ = described;
  return described;
}

CupyDevice::StreamRef CupyDevice::stream_at_free() {
  try {
    return describe(current_.stream(index_));
  } catch (const nb::python_error&) {
    return {index_, nullptr, true};
  }
}

std::unique_ptr<CupyBlock> CupyDevice::allocate(std::size_t bytes, MemoryKind kind) {
  auto block = std::make_unique<CupyBlock>(CupyBlock{this, kind, nullptr, bytes});
  if (try_allocate(*block)) return block;
  collect_garbage();
  return try_allocate(*block) ? std::move(block) : nullptr;
}

bool CupyDevice::try_allocate(CupyBlock& block) {
  const bool on_device = block.kind == MemoryKind::device;
  nb::object stream = current_.stream(index_);
  NativeStream handle = describe(stream).handle;
  if (!on_device) block.stream = std::move(stream);
  const std::size_t counted = on_device ? block.bytes : 0;
  if (on_device && limit_ != 0 && (counted > limit_ || used_bytes_ > limit_ - counted)) {
    return false;
  }
  used_bytes_ += counted;  // Before another thread can run, so that the limit holds.
  try {
    without_gil([&] {
      if (on_device) {
        block.pointer = reinterpret_cast<void*>(allocator_.allocate(block.bytes, handle).address);
        return;
      }
      // The host writes to pinned memory at once, so that must have no pending work.
      auto [pointer, context] = detail::framework::allocate_pinned(pinned_pool(), block.bytes);
      block.pointer = pointer;
      block.context = std::move(context);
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
  try {
    const nb::error_scope pending_error;
    const std::unique_ptr<CupyBlock> freed = std::move(block);
    const StreamRef current = stream_at_free();
    if (freed->kind != MemoryKind::device) {
      // CuPy holds the source of its own uploads. This covers copies that it knows nothing of.
      return detail::framework::deallocate_pinned(pinned_pool(),
                                                  {freed->pointer, std::move(freed->context)},
                                                  describe(freed->stream), current);
    }
    used_bytes_ -= freed->bytes;
    allocator_.deallocate(freed->pointer, current);
  } catch (const abi::__forced_unwind&) {
    park_thread();
  } catch (...) {
    // The device has failed, or this is a forked child. The block stays out of use.
  }
}

void CupyDevice::join_capture(nb::handle stream) {
  if (NativeStream handle = describe(stream).handle) allocator_.join_capture(handle);
}

void CupyDevice::release(MemoryKind kind) {
  without_gil([&] {
    kind == MemoryKind::device ? allocator_.release_cached()
                               : detail::framework::release_cached(pinned_pool());
  });
}

std::size_t CupyDevice::free_bytes() const {
  const detail::framework::Stats stats = allocator_.stats();
  return stats.reserved_bytes.current -
         std::min(stats.reserved_bytes.current, stats.all.bytes.current);
}

}  // namespace memlane::plugins
