// Files as checkpoints have them: unaligned, in many ranges, in tmpfs or not cached.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "transfers/measure.hpp"
#include "transfers/workspace.hpp"

namespace memlane::bench::transfers {

using AddCase = std::function<void(const Case&)>;

/// Reads of one cached file in `folder`, and a write of a new one. `place` goes into their names.
void add_cached_file_cases(Workspace& space, const std::filesystem::path& folder,
                           const std::string& place, std::size_t bytes, const AddCase& add);

/// A read of a file that is not cached, beside the disk's own rate. Nothing is added where the file
/// system refuses direct I/O.
void add_uncached_file_case(Workspace& space, const std::filesystem::path& folder,
                            std::size_t bytes, const AddCase& add);

}  // namespace memlane::bench::transfers
