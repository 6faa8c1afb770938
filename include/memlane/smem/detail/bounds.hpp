// The checked build's tests of indices. In any other build they compile to nothing.
#pragma once

#include <memlane/smem/compiler.hpp>

namespace memlane::smem::detail {
inline namespace MEMLANE_SMEM_MODE {

MEMLANE_SMEM_FUNCTION void check_index([[maybe_unused]] const char* format,
                                       [[maybe_unused]] int index, [[maybe_unused]] int count) {
  if constexpr (kChecked) {
    if (index < 0 || index >= count) fail(format, index, count);
  }
}

template <int Rows, int Columns>
MEMLANE_SMEM_FUNCTION void check_element(int row, int column) {
  check_index("memlane::smem: row %lld is outside a tile of %lld rows\n", row, Rows);
  check_index("memlane::smem: column %lld is outside a tile of %lld columns\n", column, Columns);
}

/// For the part of `Rows` by `Columns` that starts at (row, column) of `Whole`.
template <typename Whole, int Rows, int Columns>
MEMLANE_SMEM_FUNCTION void check_part(int row, int column) {
  static_assert(Rows > 0 && Columns > 0 && Rows <= Whole::rows && Columns <= Whole::columns,
                "a sub-tile is not empty, and no larger than its tile");
  check_element<Whole::rows, Whole::columns>(row, column);
  check_element<Whole::rows, Whole::columns>(row + Rows - 1, column + Columns - 1);
}

}  // namespace MEMLANE_SMEM_MODE
}  // namespace memlane::smem::detail
