#include "device/address_budget.hpp"

#include <algorithm>
#include <array>
#include <atomic>

#include <memlane/error.hpp>

#include "device/address_space.hpp"

namespace memlane::detail {
namespace {

/// Heaps get all that they want until they have this share of the address space: 16 TiB, or fifty
/// busy pools of an 80 GiB GPU.
constexpr std::size_t kSpacePerHeapShare = 8;

/// Until growing blocks have `eighths` of the address space, each may take the rest over `sharers`.
struct Tier {
  std::size_t eighths;
  std::size_t sharers;
};
/// Of 128 TiB: the first 32 TiB go to whoever asks, then shares fall from 32 GiB to 2 GiB, and the
/// ten-thousandth block still gets 1 GiB. The program always keeps 32 TiB, heaps or no heaps.
constexpr std::array<Tier, 3> kTiers = {{{2, 1}, {3, 512}, {5, 16384}}};

// Under a limit. No reservation's spare addresses take more than this share of the room.
constexpr std::size_t kRoomPerSpare = 8;
/// Addresses are scarce below this many for each byte of the device: the rest of the program needs
/// some, and holes strand others. Only blocks that fit in `kScarceRegion` then share a reservation.
constexpr std::size_t kScarceBelow = 4;
constexpr std::size_t kScarceRegion = std::size_t{32} << 20;
/// Growing blocks share a third of the room, and each takes a quarter of what is left of that.
constexpr std::size_t kRoomPerGrowingShare = 3;
constexpr std::size_t kGrowingSharers = 4;
/// When that is spent, one can still grow by this many times its first size.
constexpr std::size_t kLeastGrowth = 3;

std::atomic<std::size_t>& taken_for(AddressUse use) noexcept {
  static constinit std::atomic<std::size_t> by_heaps{0};
  static constinit std::atomic<std::size_t> by_growing_blocks{0};
  return use == AddressUse::heap ? by_heaps : by_growing_blocks;
}

std::size_t left_of(std::size_t bound, std::size_t taken) noexcept {
  return bound - std::min(bound, taken);
}

std::size_t allowed_without_limit(const AddressRequest& request) noexcept {
  const std::size_t space = address_space_bytes();
  const std::size_t taken = taken_for(request.use);
  if (request.use == AddressUse::heap) {
    const bool is_plentiful = request.wanted <= left_of(space / kSpacePerHeapShare, taken);
    return is_plentiful ? request.wanted : request.needed + request.held;
  }
  std::size_t allowed = request.needed * (1 + kLeastGrowth);
  for (const Tier& tier : kTiers) {
    allowed = std::max(allowed, left_of(space / 8 * tier.eighths, taken) / tier.sharers);
  }
  return allowed;
}

std::size_t allowed_within(std::size_t room, bool is_scarce,
                           const AddressRequest& request) noexcept {
  const std::size_t most_spare = room / kRoomPerSpare;
  if (request.use == AddressUse::heap) {
    // A block seldom comes alone, and a whole number of them leaves no addresses stranded.
    return std::min({request.held, most_spare, is_scarce ? kScarceRegion : SIZE_MAX}) /
           request.needed * request.needed;
  }
  const std::size_t taken = taken_for(request.use);
  const std::size_t share = left_of((room + taken) / kRoomPerGrowingShare, taken) / kGrowingSharers;
  return request.needed + std::max(share, std::min(request.needed * kLeastGrowth, most_spare));
}

std::size_t size_within(std::size_t allowed, const AddressRequest& request) noexcept {
  const std::size_t page = request.page_bytes;
  const std::size_t pages = std::min((request.wanted + page - 1) / page, allowed / page);
  return std::max(request.needed, pages * page);
}

AddressGrant reserve_or_halve(MemorySource& source, std::size_t size,
                              const AddressRequest& request) {
  for (;; size = size_within(size / 2, request)) {
    try {
      return {source.reserve(size, request.page_bytes), size};
    } catch (const OutOfMemory&) {
      if (size == request.needed) throw;
    }
  }
}

AddressGrant reserve_fairly(MemorySource& source, const MemoryTraits& traits,
                            const AddressRequest& request) {
  const bool is_exact = request.wanted <= request.needed;
  const std::size_t ample =
      is_exact ? request.needed : size_within(allowed_without_limit(request), request);
  const std::optional<std::size_t> room = address_room();
  if (!room) return reserve_or_halve(source, ample, request);
  // A block that was promised its size takes it out of the limit at once.
  if (request.use == AddressUse::heap || !is_exact) {
    if (const Address base = source.reserve_sparse(ample, request.page_bytes)) return {base, ample};
  }
  const std::size_t allowed =
      std::min(ample, allowed_within(*room, are_addresses_scarce(traits), request));
  return reserve_or_halve(source, size_within(allowed, request), request);
}

}  // namespace

bool are_addresses_rationed(const MemoryTraits& traits) noexcept {
  return traits.takes_addresses && !traits.sparse_addresses && address_limit().has_value();
}

bool are_addresses_scarce(const MemoryTraits& traits) noexcept {
  return are_addresses_rationed(traits) &&
         address_limit().value_or(SIZE_MAX) / kScarceBelow < traits.capacity;
}

AddressGrant take_addresses(MemorySource& source, const MemoryTraits& traits,
                            const AddressRequest& request) {
  if (!traits.takes_addresses) {
    return reserve_or_halve(source, size_within(SIZE_MAX, request), request);
  }
  const AddressGrant grant = reserve_fairly(source, traits, request);
  taken_for(request.use) += grant.size;
  return grant;
}

void return_addresses(MemorySource& source, const MemoryTraits& traits, AddressUse use,
                      AddressGrant grant) noexcept {
  source.unreserve(grant.base, grant.size);
  if (traits.takes_addresses) taken_for(use) -= grant.size;
}

}  // namespace memlane::detail
