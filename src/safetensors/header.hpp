// The header of one file: eight bytes of length, and then that much JSON.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <memlane/safetensors.hpp>

#include "safetensors/json.hpp"

namespace memlane::safetensors {

inline constexpr std::size_t kLengthBytes = sizeof(std::uint64_t);

struct Header {
  /// By offset. They cover the rest of the file, with no gap or overlap. Names may still repeat.
  std::vector<TensorInfo> tensors;
  Metadata metadata;
};

// These two throw `FormatError`, which does not yet name the file.

/// The length of the JSON, given the file's first `kLengthBytes`, or all that it has.
[[nodiscard]] std::size_t parse_header_length(std::string_view start, std::uint64_t file_bytes);
[[nodiscard]] Header parse_header(std::string_view json, std::uint64_t file_bytes,
                                  std::size_t piece_bytes = kJsonPieceBytes);

/// All that precedes the tensors' bytes, which follow in this order. Their `offset` is not read.
/// Throws `std::invalid_argument` for text that is not UTF-8, or too much of it.
[[nodiscard]] std::string encode_header(std::span<const TensorInfo> tensors,
                                        const Metadata& metadata);

}  // namespace memlane::safetensors
