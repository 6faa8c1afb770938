#pragma once

#include <cstddef>
#include <cstdint>

/// Aborts unless the bytes give a trace that keeps the model's promises, or a clean refusal.
/// Gives 0 either way, as libFuzzer asks.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);
