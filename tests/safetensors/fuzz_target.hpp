#pragma once

#include <cstddef>
#include <cstdint>

/// Reads the text as the header of a file with 40 bytes of data, and as an index. It aborts if
/// either is accepted against the rules, or reads differently in pieces than whole.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);
