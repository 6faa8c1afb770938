// How many addresses a reservation gets. Spare ones are useful, and cost nothing until the process
// runs short of them; so all pools share one account, and get fewer as it fills.
#pragma once

#include <cstddef>
#include <cstdint>

#include "device/memory_source.hpp"

namespace memlane::detail {

enum class AddressUse : std::uint8_t {
  heap,     ///< It can add regions later.
  growing,  ///< A block that can never grow past its first reservation.
};

struct AddressRequest {
  AddressUse use = AddressUse::heap;
  std::size_t page_bytes = 0;
  std::size_t needed = 0;  ///< Whole pages.
  std::size_t wanted = 0;  ///< If addresses are plentiful.
  std::size_t held = 0;    ///< The memory that the heap has already.
};

struct AddressGrant {
  Address base = 0;
  std::size_t size = 0;
};

/// Whether every address that `source` reserves now counts against `ulimit -v`.
[[nodiscard]] bool are_addresses_rationed(const MemoryTraits& traits) noexcept;

/// Whether the ration may run out before the device's memory does. A reservation goes back only
/// whole, so each large block then gets one of its own.
[[nodiscard]] bool are_addresses_scarce(const MemoryTraits& traits) noexcept;

/// Whole pages, at least `needed`. Throws as `MemorySource::reserve`.
[[nodiscard]] AddressGrant take_addresses(MemorySource& source, const MemoryTraits& traits,
                                          const AddressRequest& request);
void return_addresses(MemorySource& source, const MemoryTraits& traits, AddressUse use,
                      AddressGrant grant) noexcept;

}  // namespace memlane::detail
