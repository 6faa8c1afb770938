#pragma once

#include <cstdint>
#include <set>

namespace memlane::torch_plugin {

/// Adds the blocks that PyTorch made for itself at their first use, in whichever scope that was,
/// and that any later operation on this GPU may need.
void add_library_blocks(int gpu, std::set<std::uintptr_t>& blocks);

}  // namespace memlane::torch_plugin
