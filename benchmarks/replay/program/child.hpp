// Runs each job in a new copy of the program, so that no allocator meets another's leftovers.
#pragma once

#include <filesystem>
#include <string_view>

#include "replay/program/job.hpp"

namespace memlane::bench {

/// The first argument of a child's command line; the second is the trace.
inline constexpr std::string_view kChildFlag = "--child";

/// Adds to `findings`. A child that crashes or runs out of time leaves an error there.
void run_in_child(const Job& job, const std::filesystem::path& trace, Findings& findings);

/// Runs a job with live blocks again under callgrind, and gives the instructions of its timed
/// calls. Throws `std::runtime_error` with the reason if that cannot be done.
[[nodiscard]] double instructions_per_call_under_callgrind(Job job);

/// The child's side.
void serve_parent(const std::filesystem::path& trace);

}  // namespace memlane::bench
