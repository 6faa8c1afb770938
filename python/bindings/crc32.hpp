// The checksum of zip archives, at the rate of a copy.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace memlane::python {

/// The system's zlib is loaded by name, so that building the package needs none of its headers.
[[nodiscard]] bool has_crc32() noexcept;

/// The CRC of a whole is the XOR of this for each of its parts, where `following` is the number of
/// bytes after that part. Requires `has_crc32`.
[[nodiscard]] std::uint32_t crc32_of_part(std::span<const std::byte> bytes,
                                          std::size_t following) noexcept;

}  // namespace memlane::python
