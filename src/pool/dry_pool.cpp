#include <memlane/detail/dry_pool.hpp>

#include <atomic>
#include <utility>

#include <memlane/error.hpp>

#include "pool/pool_core.hpp"
#include "pool/registry.hpp"

namespace memlane::detail {
namespace {

/// Serves one pool. Addresses are reserved under its lock, but pages also come and go without it.
class DryMemory final : public MemorySource {
 public:
  [[nodiscard]] MemoryTraits traits() const override {
    return {.virtual_memory = true,
            .aliasing = true,
            .free_waits = true,
            .bounded = true,
            .capacity = kDryPoolCapacity};
  }
  [[nodiscard]] std::size_t available() const override { return available_; }

  Address allocate_chunk(std::size_t bytes) override {
    const Address address = reserve(bytes, traits().granularity);
    take(bytes);
    return address;
  }
  void free_chunk(Address /*address*/, std::size_t bytes) noexcept override { available_ += bytes; }

  Address reserve(std::size_t bytes, std::size_t alignment) override {
    const Address start = align_up(next_, alignment);
    if (start > kEnd || bytes > kEnd - start) throw OutOfMemory("no addresses are left");
    next_ = start + bytes;
    return start;
  }
  void unreserve(Address address, std::size_t bytes) noexcept override {
    if (address + bytes == next_) next_ = address;
  }

  /// A page's handle is its size.
  PageHandle create_page(std::size_t bytes) override { return take(bytes); }
  void release_page(PageHandle page) noexcept override { available_ += page; }
  void map(Address /*address*/, std::size_t /*bytes*/, PageHandle /*page*/) override {}
  bool unmap(Address /*address*/, std::size_t /*bytes*/) noexcept override { return true; }

 private:
  /// No process has addresses here.
  static constexpr Address kStart = Address{1} << 60;
  static constexpr Address kEnd = Address{1} << 63;

  std::size_t take(std::size_t bytes) {
    if (bytes > available_) throw OutOfMemory("no memory is left");
    available_ -= bytes;
    return bytes;
  }

  Address next_ = kStart;
  std::atomic<std::size_t> available_ = kDryPoolCapacity;
};

}  // namespace

Pool make_dry_pool(PoolOptions options) {
  options.spill = false;
  options.guard = GuardMode::off;  // There is nothing behind its addresses to paint.
  return Pool(open_pool(Device::cpu(), std::move(options), std::make_shared<DryMemory>()));
}

}  // namespace memlane::detail
