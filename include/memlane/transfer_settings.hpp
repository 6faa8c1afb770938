// The process's settings for copies and fills. The defaults need no tuning.
#pragma once

#include <cstddef>
#include <optional>

#include <memlane/export.hpp>

namespace memlane {

/// A field that is left unset is read from the variable named beside it.
struct TransferSettings {
  /// The most threads that move host memory, the caller's included: 1 to 256.
  /// `MEMLANE_COPY_THREADS`; by default it follows the cores that the process may use.
  std::optional<std::size_t> threads = std::nullopt;
  /// The size of one ring of pinned memory, 64 KiB to 1 GiB, rounded down to a power of two. A GPU
  /// has at most two rings. `MEMLANE_RING_SIZE`.
  std::optional<std::size_t> ring_bytes = std::nullopt;
  /// False leaves all work to plain driver calls. `MEMLANE_KERNELS`; true by default.
  std::optional<bool> kernels = std::nullopt;
};

/// Applies to the operations that start later. Throws `std::invalid_argument` for a bad value.
MEMLANE_API void set_transfer_settings(const TransferSettings& settings);
/// The settings in force, with every field set.
[[nodiscard]] MEMLANE_API TransferSettings transfer_settings();

}  // namespace memlane
