// Sharing, for the Python package and the PyTorch plug-in. It is not public API.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <memlane/export.hpp>
#include <memlane/sharing.hpp>

namespace memlane::detail::sharing {

/// The whole pages under a block. Blocks with the same pages have the same loan.
struct Loan {
  /// Opens the pages, any number of times.
  std::string handle;
  void* pages = nullptr;
  std::size_t page_bytes = 0;
  /// One for each page, if they were asked for and there is no `obstacle`.
  std::vector<int> descriptors;
  std::string obstacle;
};

/// Lends a block that is not empty until the result is dropped, which a forked child must not do.
/// Null if the block is not in a pool's pages. It waits for no work: the caller orders that, and
/// keeps the block for as long as it is lent.
[[nodiscard]] MEMLANE_API std::shared_ptr<const Loan> lend(const MemoryView& block,
                                                           bool opens_descriptors);

/// The start of the driver's allocation that holds all of `block`, or null.
[[nodiscard]] MEMLANE_API void* allocation_under(const MemoryView& block);

/// Whether the bytes claim to be one of memlane's handles, of any version.
[[nodiscard]] MEMLANE_API bool is_handle(std::string_view bytes) noexcept;

/// As `import_memory`, for a process that cannot map the memory: the view is of a copy in `shared`
/// memory. It waits for as long as the exporter lives.
[[nodiscard]] MEMLANE_API MemoryView import_copy(std::string_view handle);

/// Whether it is `shared` memory that a parent process allocated.
[[nodiscard]] MEMLANE_API bool is_inherited(const MemoryView& buffer);

/// The handles from `export_memory` that wait in this process to be opened.
[[nodiscard]] MEMLANE_API std::vector<std::string> unopened_handles();
[[nodiscard]] MEMLANE_API bool is_unopened(std::string_view handle);

/// From now on, leaves the pages of each unopened handle with a keeper, so that it opens however
/// this process ends. It takes over `socket`, one of a pair of the type `SOCK_SEQPACKET`, and the
/// keeper calls `keep` with the other. A process has at most one keeper.
MEMLANE_API void use_keeper(int socket);
/// Both tell the keeper, if there is one, who could still read a handle.
MEMLANE_API void tell_keeper_of_pipe(std::string_view handle, std::string_view pipe);
MEMLANE_API void tell_keeper_of_reader(int process);
/// Waits for the keeper. False unless there is one, and it has every unopened handle.
[[nodiscard]] MEMLANE_API bool confirm_keeper();

/// What a keeper was told of the handles that it has.
struct KeptHandles {
  std::map<std::string, std::vector<std::string>> in_pipes = {};
  std::vector<int> readers;
};

/// Returns once the other process has ended. Its unopened handles are then those of this one, which
/// must have exported nothing.
[[nodiscard]] MEMLANE_API KeptHandles keep(int socket);

}  // namespace memlane::detail::sharing
