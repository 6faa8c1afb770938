// The work that is timed, each kind with the peer's routes and memlane's.
#pragma once

#include <filesystem>

#include "transfers/measure.hpp"
#include "transfers/workspace.hpp"

namespace memlane::bench::transfers {

/// Such as "pageable->device".
[[nodiscard]] std::string name_of(Direction direction);

/// The blocking buffer call, and for small sizes the raw one too.
[[nodiscard]] Case copy_case(Workspace& space, Direction direction, std::size_t bytes);
/// The asynchronous buffer call, waited for at once.
[[nodiscard]] Case task_case(Workspace& space, Direction direction, std::size_t bytes);

/// A fill of device memory with a value of `value_bytes`, beside the peer's fill with one byte.
[[nodiscard]] Case fill_case(Workspace& space, std::size_t value_bytes, std::size_t bytes);

enum class BatchShape { pages, odd };
[[nodiscard]] Case batch_case(Workspace& space, Direction direction, BatchShape shape);

[[nodiscard]] Case strided_case(Workspace& space, Direction direction, Rows rows);

/// Getting pinned memory with nothing cached. Giving it back is not timed.
[[nodiscard]] Case pinned_case(Workspace& space, std::size_t bytes);

/// Writes a file in `folder`, which lasts as long as the case.
[[nodiscard]] Case file_case(Workspace& space, const std::filesystem::path& folder,
                             std::size_t bytes);

}  // namespace memlane::bench::transfers
