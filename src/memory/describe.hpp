// How buffers, views and tensors appear in errors and in print.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include <memlane/memory_view.hpp>

#include "base/message.hpp"

namespace memlane::detail {

/// "'weights' (2048 bytes on cuda:0)", with `unnamed` in place of an empty name.
[[nodiscard]] std::string describe(std::string_view unnamed, std::string_view name,
                                   std::size_t bytes, const Device& device);

/// As above; for a part of a buffer, "a view of 'weights' (512 bytes on cuda:0)".
[[nodiscard]] std::string describe(const MemoryRange& range);

/// "[2, 3]".
[[nodiscard]] std::string describe_shape(std::span<const std::size_t> shape);

/// "Type('name', form, 24 bytes at offset 8 on cuda:0, pinned)", less the parts that say nothing.
[[nodiscard]] std::string print(std::string_view type, const MemoryRange& range,
                                std::string_view form = {});

}  // namespace memlane::detail
