#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/immortal.hpp"
#include "device/cuda/context.hpp"
#include "device/cuda/pinned_chunks.hpp"
#include "device/memory_source.hpp"
#include "device/page_exchange.hpp"

namespace memlane::detail::cuda {

/// Device, pinned or managed memory. Only device memory has pages.
class GpuMemory final : public MemorySource {
 public:
  /// `users` is for `PinnedChunks`.
  GpuMemory(const Context& context, MemoryKind kind, OtherContexts* users = nullptr) noexcept
      : context_(context), kind_(kind), pinned_chunks_(context, users) {}

  [[nodiscard]] MemoryTraits traits() const override;
  [[nodiscard]] std::size_t available() const override;

  Address allocate_chunk(std::size_t bytes) override;
  void free_chunk(Address address, std::size_t bytes) noexcept override;
  Address reserve(std::size_t bytes, std::size_t alignment) override;
  void unreserve(Address address, std::size_t bytes) noexcept override;
  PageHandle create_page(std::size_t bytes) override;
  void release_page(PageHandle page) noexcept override;
  void map(Address address, std::size_t bytes, PageHandle page) override;
  bool unmap(Address address, std::size_t bytes) noexcept override;
  MemorySource* spill_source() override;

  /// Gives another GPU access to every mapping, from now on. False if it is not connected.
  bool open_to(int peer);
  /// The mapping that holds the address.
  [[nodiscard]] std::optional<SharedPage> page_at(Address address);
  /// Whether a page of its spill source is mapped there.
  [[nodiscard]] bool is_spilled(Address address);

 private:
  /// With all that the device says that its pages can have.
  [[nodiscard]] CUmemAllocationProp offered_properties() const;
  // These three need a `CallScope`.
  /// With as much of that as works, which the first call finds out.
  [[nodiscard]] CUmemAllocationProp page_properties();
  [[nodiscard]] std::size_t granularity_of(const CUmemAllocationProp& properties) const;
  /// Makes, maps and drops one page. Throws if the driver refuses.
  void try_page(const CUmemAllocationProp& properties);
  /// Whether the driver can make and map a page.
  [[nodiscard]] bool has_working_pages();

  const Context& context_;
  MemoryKind kind_;
  PinnedChunks pinned_chunks_;
  Immortal<CUmemAllocationProp> page_properties_;

  std::optional<CUmemLocation> host_location_;  // Of the pages, if this is a spill source.

  std::atomic<bool> has_spill_{false};  // `spill_` never changes once this is set.
  std::mutex mappings_mutex_;           // For all of these. A spill source's nests inside it.
  std::unique_ptr<GpuMemory> spill_;
  std::map<Address, SharedPage> mappings_;
  std::uint64_t last_serial_ = 0;
  std::vector<CUmemAccessDesc> peer_grants_;
};

[[nodiscard]] MemInfo gpu_memory_info(const Context& context);
/// Whether `user`, another GPU, can be given access to the memory of `owner`.
[[nodiscard]] bool can_reach(CUdevice user, const Context& owner);

}  // namespace memlane::detail::cuda
