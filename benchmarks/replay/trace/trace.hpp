// An allocation trace, checked and ready to replay.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "trace/model.hpp"
#include "trace/source.hpp"

namespace memlane::bench {

using trace::BadTrace;

/// One call. Kept to 16 bytes, so that reading it costs little beside the call.
struct Step {
  std::size_t bytes = 0;
  std::uint32_t slot = 0;    ///< Stands for the block; given to another once the block is freed.
  std::uint16_t stream = 0;  ///< Numbered from 0 in order of first use.
  bool allocates = false;
};

struct Trace {
  std::string name;  ///< The file's name without its extensions.
  /// The file's events, then a free for each block that it leaves live.
  std::vector<Step> steps;
  /// Each step's event; for an added free, its allocation. Empty if no file is behind the trace.
  std::vector<std::uint32_t> sources;
  std::size_t events = 0;  ///< How many of the steps are the file's.
  std::size_t slots = 0;
  std::size_t streams = 0;
  trace::PoolTrace recorded;
  std::vector<std::string> notes;
};

/// Reads any format; of several pools, the one with the highest peak. Throws `BadTrace`.
[[nodiscard]] Trace read_trace(const std::filesystem::path& file);
/// The same for bytes in memory; `file` names it in messages.
[[nodiscard]] Trace parse_trace(std::string_view text, const std::filesystem::path& file);

/// For messages: "event 12 (line 13, alloc)".
[[nodiscard]] std::string describe_step(const Trace& trace, std::size_t step);

}  // namespace memlane::bench
