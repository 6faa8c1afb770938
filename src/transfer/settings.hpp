// The transfer settings in force. Each throws std::invalid_argument if its variable is bad.
#pragma once

#include <cstddef>

#include "device/gpu.hpp"

namespace memlane::detail {

/// A power of two.
[[nodiscard]] std::size_t ring_size();

/// Null if the GPU has none, or they are switched off.
[[nodiscard]] const Kernels* kernels_of(Gpu& gpu);

struct Tuning {  // TUNE
  std::size_t stage_from = 512 << 10, max_piece = 256 << 10, min_piece = 64 << 10,
              min_flight = 128 << 10, up_flight = 2 << 20, down_flight = 4 << 20, eager = 2,
              parallel_from = 512 << 10, stream_from = 4 << 20;
  bool stream_up = true, stream_down = true;
};
extern Tuning g_tuning;

}  // namespace memlane::detail
