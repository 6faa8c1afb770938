#include "device/address_space.hpp"

#include <sys/auxv.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <fstream>
#include <limits>

#include <memlane/error.hpp>

#include "base/control_groups.hpp"
#include "base/message.hpp"

namespace memlane::detail {
namespace {

/// What rounding to the largest page, and aligning to it, can add.
constexpr std::size_t kRoundingAddresses = std::size_t{32} << 20;
/// A call that failed for want of mappings has undone the few that it made.
constexpr std::size_t kUndoneMappings = 16;

/// Visits the bounds of each mapping, lowest first.
template <typename Visit>
void for_each_mapping(Visit visit) {
  std::ifstream maps("/proc/self/maps");
  Address begin = 0;
  Address end = 0;
  for (char dash = 0; maps >> std::hex >> begin >> dash >> end;) {
    visit(begin, end);
    maps.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
}

bool can_reserve(MemorySource& source, std::size_t bytes, std::size_t granularity) {
  bytes = (std::max<std::size_t>(bytes, 1) + granularity - 1) / granularity * granularity;
  try {
    source.unreserve(source.reserve(bytes, granularity), bytes);
  } catch (const OutOfMemory&) {
    return false;
  } catch (const DeviceError&) {
    // That says nothing of addresses.
  }
  return true;
}

}  // namespace

std::size_t address_space_bytes() noexcept {
  // These bytes lie on the first thread's stack, which is at the top.
  return std::bit_ceil(getauxval(AT_RANDOM));
}

std::optional<std::size_t> address_limit() noexcept {
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur >= address_space_bytes()) {
    return std::nullopt;
  }
  return limit.rlim_cur;
}

std::optional<std::size_t> address_room() {
  const std::optional<std::size_t> limit = address_limit();
  if (!limit) return std::nullopt;
  const std::size_t used =
      read_number("/proc/self/statm").value_or(0) * static_cast<std::size_t>(getpagesize());
  return *limit - std::min(*limit, used);
}

std::size_t largest_addressable() {
  const std::size_t room = address_room().value_or(address_space_bytes());
  return room - std::min(room, kRoundingAddresses);
}

AddressGap widest_address_gap() {
  AddressGap widest;
  Address last_end = 0;
  for_each_mapping([&](Address begin, Address end) {
    const bool is_gap = begin > last_end && begin < address_space_bytes();
    if (is_gap && begin - last_end > widest.end - widest.begin) widest = {last_end, begin};
    last_end = end;
  });
  return widest;
}

std::string find_address_shortage(MemorySource& source, const MemoryTraits& traits,
                                  std::size_t bytes) {
  if (!traits.takes_addresses) return {};
  if (const auto limit = address_limit(); limit && bytes > largest_addressable()) {
    return "the process's address space is limited to " + round_bytes(*limit) +
           " (ulimit -v), and " + round_bytes(address_room().value_or(0)) + " of that is left";
  }
  std::size_t mappings = 0;
  for_each_mapping([&](Address /*begin*/, Address /*end*/) { ++mappings; });
  const std::optional<std::size_t> most = read_number("/proc/sys/vm/max_map_count");
  if (most && mappings + kUndoneMappings >= *most) {
    return "the process has used up the " + std::to_string(*most) +
           " mappings that its address space may have (vm.max_map_count)";
  }
  if (traits.virtual_memory && !can_reserve(source, bytes, traits.granularity)) {
    return "the process's address space has no free range of " + round_bytes(bytes);
  }
  return {};
}

}  // namespace memlane::detail
