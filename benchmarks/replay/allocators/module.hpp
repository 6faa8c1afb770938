// Loads the parts that need CUDA or a peer, so that the program starts without them.
#pragma once

#include <stdexcept>
#include <string_view>

namespace memlane::bench {

/// A module that was not built or does not load; the message says which, and why.
class MissingModule : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Finds `symbol` in `memlane_replay_NAME.so` beside the executable. The module stays loaded.
[[nodiscard]] void* load_from_module(std::string_view name, const char* symbol);

}  // namespace memlane::bench
