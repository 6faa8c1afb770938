// Stream capture, and the calls that ruin it.
#pragma once

#include <thread>

#include "fake_driver/scheduler.hpp"

namespace memlane::testing::fake {

/// A graph or its executable. The order of capture is one that respects every dependency.
struct Recording {
  std::vector<Work> nodes;
  std::vector<std::shared_ptr<const void>> user_objects;
};

/// For each stream of a capture, by id, how many of its nodes come before some point.
using Progress = std::map<std::uint64_t, std::size_t>;

struct Capture {
  std::uint64_t id = 0;
  CUstreamCaptureMode mode{};
  std::thread::id thread;
  CUgraph handle = nullptr;
  std::shared_ptr<Recording> graph;
  /// The first is the one on which it began. Empty once it has ended.
  std::vector<std::shared_ptr<Queue>> members;
  std::map<std::uint64_t, Progress> progress;
  bool ruined = false;
  std::chrono::steady_clock::time_point began = std::chrono::steady_clock::now();
};

void begin_capture(Queue& origin, CUstreamCaptureMode mode, CUgraph handle,
                   std::shared_ptr<Recording> graph);
/// Returns the streams to normal, and gives the reason if there is no graph.
CUresult end_capture(const std::shared_ptr<Capture>& capture);

[[noreturn]] void ruin(Capture& capture, CUresult result);

/// Makes the queue's later work follow a point in a capture, which it joins if need be.
void follow_in_capture(Queue& queue, const std::shared_ptr<Capture>& capture,
                       const Progress& point);

/// Queues the work, or adds it to the graph being captured.
void submit(Queue& queue, Work work);

/// Whether this is a legacy stream that a blocking stream's capture has put out of bounds.
[[nodiscard]] bool is_barred_legacy(const Queue& queue);
/// For any use of a stream: refuses a barred legacy stream, a ruined capture or a faulted device.
void check_usable(const Queue& queue);
/// For the calls that a capturing stream does not allow.
void forbid_while_capturing(const Queue& queue);
void forbid_while_capturing(const Gpu& gpu);
/// For the calls that crash the real driver if they meet another thread's beginning or end of a
/// capture on the stream. One that comes this soon after the beginning was not ordered after it.
void check_no_race_with_capture(const Queue& queue);
/// For the calls that a thread may make during captures only as far as its mode allows.
void check_unsafe_call();

/// The user objects of failed captures outlive them, until the next wait for a stream.
void drop_failed_graphs();

}  // namespace memlane::testing::fake
