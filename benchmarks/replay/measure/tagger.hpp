// Chooses the tagger for a device.
#pragma once

#include <memory>
#include <span>

#include <memlane/stream.hpp>

#include "replay/measure/tags.hpp"

namespace memlane::bench {

/// Kernels on a GPU, host work on the CPU. `streams` outlive it. Throws `MissingModule`.
[[nodiscard]] std::unique_ptr<Tagger> make_tagger(const Device& device,
                                                  std::span<const Stream> streams);

}  // namespace memlane::bench
