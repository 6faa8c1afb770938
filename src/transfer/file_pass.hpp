// Moves the bytes of one layout between its files and its memory.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "transfer/file.hpp"
#include "transfer/file_layout.hpp"
#include "transfer/operation.hpp"

namespace memlane::detail {

/// What the caller of a batch attached to its ranges, which both know by their index.
struct RangeNotes {
  using Observer =
      std::function<void(std::size_t range, std::size_t offset, std::span<const std::byte> bytes)>;

  /// For errors; each may be empty.
  std::vector<std::string> names = {};
  /// Sees what is written. It may be null.
  Observer observer = {};
};

/// As `Operation::run`, but it counts in the layout's positions.
std::size_t run_file_pass(const FileLayout& layout, std::span<const File> files, File::Mode mode,
                          const RangeNotes& notes, const Progress& progress);

}  // namespace memlane::detail
