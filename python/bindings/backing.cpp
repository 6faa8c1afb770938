#include "backing.hpp"

#include <algorithm>
#include <stdexcept>

#include <memlane/detail/residency.hpp>
#include <memlane/detail/sharing.hpp>
#include <memlane/scoped_pin.hpp>

#include "waiting.hpp"

namespace memlane::python {
namespace {

/// Holds dropped memory until other libraries' work on it has ended, so that no one else waits.
const Stream& custodian() {
  static const auto* const stream = new Stream(Device::cpu());
  return *stream;
}

/// A stream that may have been destroyed cannot be asked about its work, and unpinning is the one
/// call that waits for every stream and is allowed beside a graph capture.
void wait_for_all_work(const Device& gpu) {
  constexpr std::size_t kPageBytes = 4096;
  alignas(kPageBytes) static std::byte page[kPageBytes];
  ScopedPin(page, kPageBytes, gpu).reset();
}

}  // namespace

std::shared_ptr<Backing> Backing::allocate(std::size_t bytes, const Device& device,
                                           BufferOptions options) {
  std::shared_ptr<Backing> backing(new Backing, delete_unlocked<Backing>);
  const Unlocked scope;
  const std::optional<Pool> pool = options.pool;
  backing->alignment_ = options.alignment;
  backing->buffer_ = DeviceMemory(bytes, device, std::move(options));
  backing->memory_ = backing->buffer_;
  backing->pool_ = pool ? *pool : device.pool(backing->memory_.kind());
  return backing;
}

std::shared_ptr<Backing> Backing::borrow(MemoryView memory, Foreign traits) {
  std::shared_ptr<Backing> backing(new Backing, delete_unlocked<Backing>);
  backing->memory_ = std::move(memory);
  backing->traits_ = traits;
  return backing;
}

std::shared_ptr<Backing> Backing::part_of(std::shared_ptr<Backing> root, MemoryView memory) {
  std::shared_ptr<Backing> backing = borrow(std::move(memory), {.lasting = true});
  backing->root_ = std::move(root);
  return backing;
}

Backing::~Backing() {
  try {
    const Device device = memory_.device();
    if (traits_.lasting && device.type() != DeviceType::cpu) outlast(memory_.stream());
    if (!lent_streams_.empty()) outlast(device.default_stream());
    for (const Stream& stream : lent_streams_) outlast(stream);
    if (has_unknown_consumer_)
      custodian().enqueue([held = memory_] { wait_for_all_work(held.device()); });
  } catch (const std::exception&) {
    // The GPU is lost to this process, so no work of it can touch the memory.
  }
}

DeviceMemory& Backing::buffer(const char* operation) {
  if (pool_) return buffer_;
  throw std::invalid_argument(std::string(operation) + ": the memory belongs to another library");
}

BufferOptions Backing::options() const {
  // A forked child cannot allocate from its parent's shared memory.
  const std::optional<Pool> pool = detail::sharing::is_inherited(memory_) ? std::nullopt : pool_;
  return {memory_.name(), memory_.kind(), memory_.stream(), pool, alignment_};
}

void Backing::prepare_for_host() {
  detail::require_unpaused(memory_.data(), memory_.size_bytes());
  const Stream stream = memory_.stream();
  // A stream's own work already follows what came before it, and cannot wait for what comes after.
  if (InStreamWork::of(stream)) return;
  for (const Access& access : accesses().list()) wait_for_end(access.task);
  wait_for(stream);
}

void Backing::prepare_for(const Stream& consumer) {
  detail::require_unpaused(memory_.data(), memory_.size_bytes());
  const Stream own = memory_.stream();
  const std::vector<Access> accesses = this->accesses().list();
  for (const Access& access : accesses) {
    if (access.on_host_thread) wait_for_end(access.task);
  }
  const Unlocked scope;
  for (const Access& access : accesses) {
    if (!access.ready()) consumer.wait(access.task);
  }
  follow(consumer, own);
}

void Backing::outlast(const Stream& consumer) const {
  if (pool_) {
    if (consumer != memory_.stream()) pool_->record_use(memory_.data(), consumer);
    return;
  }
  // A growable buffer follows its own stream by itself.
  if ((root_ && consumer == memory_.stream()) || consumer.is_capturing()) return;
  const Event end = consumer.record();
  if (end.ready()) return;
  custodian().wait(end);
  custodian().enqueue([held = memory_] {});
}

Stream Backing::lend_stream() {
  Stream stream = memory_.stream();
  prepare_for(stream);
  if (std::ranges::find(lent_streams_, stream) == lent_streams_.end()) {
    lent_streams_.push_back(stream);
  }
  return stream;
}

Range Range::part(const char* operation, std::size_t begin, std::size_t bytes) const {
  if (begin > size || bytes > size - begin) {
    throw std::out_of_range(std::string(operation) + ": " + std::to_string(bytes) +
                            " bytes at offset " + std::to_string(begin) + " exceed " + describe());
  }
  Range result = *this;
  result.offset += begin;
  result.size = bytes;
  return result;
}

std::string Range::describe() const {
  const MemoryView memory = view();
  const std::string name = memory.name();
  const bool is_plain_host = !memory.is_device_accessible();
  return (name.empty() ? "the memory" : "'" + name + "'") + " (" + std::to_string(size) +
         " bytes on " + to_string(is_plain_host ? Device::cpu() : memory.device()) + ")";
}

}  // namespace memlane::python
