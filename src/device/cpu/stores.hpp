// One thread's share of a copy or a fill, through the cache or past it.
#pragma once

#include <array>
#include <cstddef>

namespace memlane::detail {

enum class Stores {
  cached,
  /// Non-temporal: the destination is not read first and evicts nothing. Processors other than
  /// x86-64 use ordinary stores.
  streaming,
  /// Cached, and then pushed on to the shared cache, where a device reads them at full speed.
  /// Unless `can_demote`, and in a fill, the same as `cached`.
  demoted,
};

[[nodiscard]] bool can_demote() noexcept;

/// Sixteen bytes, which a shorter pattern fills by repeating.
using FillBlock = std::array<std::byte, 16>;

/// The ranges do not overlap. Streamed bytes are fenced, so a later release publishes them.
void copy_bytes(std::byte* to, const std::byte* from, std::size_t bytes, Stores stores) noexcept;
/// Byte `i` becomes `block[i % 16]`.
void fill_bytes(std::byte* to, const FillBlock& block, std::size_t bytes, Stores stores) noexcept;

[[nodiscard]] bool is_one_byte(const FillBlock& block) noexcept;

}  // namespace memlane::detail
