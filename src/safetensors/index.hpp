// The index of a sharded checkpoint: JSON whose "weight_map" names each tensor's file.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "safetensors/json.hpp"

namespace memlane::safetensors {

/// The tensors' names, by their shard's path from the index's folder.
using Index = std::map<std::string, std::vector<std::string>, std::less<>>;

/// Throws `FormatError`, which does not yet name the file. No path in the result leads out of the
/// folder, but for the symbolic links that the folder itself holds. Names may still repeat.
[[nodiscard]] Index parse_index(std::string_view json, std::size_t piece_bytes = kJsonPieceBytes);

[[nodiscard]] std::string encode_index(const Index& index, std::size_t total_bytes);

}  // namespace memlane::safetensors
