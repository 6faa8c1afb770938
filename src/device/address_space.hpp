// The addresses of this process. A GPU's are among them, since its driver keeps them from the host.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "device/memory_source.hpp"

namespace memlane::detail {

/// All that a process can have: 128 TiB on x86-64.
[[nodiscard]] std::size_t address_space_bytes() noexcept;

/// What `ulimit -v` allows, which may change at any time. Nothing if there is no limit.
[[nodiscard]] std::optional<std::size_t> address_limit() noexcept;
/// What is left under that limit.
[[nodiscard]] std::optional<std::size_t> address_room();
/// A size whose pages fit in that room.
[[nodiscard]] std::size_t largest_addressable();

struct AddressGap {
  Address begin = 0;
  Address end = 0;
};
/// The longest run of addresses at which nothing is mapped. Empty if the system does not tell.
[[nodiscard]] AddressGap widest_address_gap();

/// Says what the process has run out of, if it lacks the addresses or the mappings for `bytes` of
/// `source`. Otherwise it is empty.
[[nodiscard]] std::string find_address_shortage(MemorySource& source, const MemoryTraits& traits,
                                                std::size_t bytes);

}  // namespace memlane::detail
