// Times pieces of GPU work in turns, so that a drifting clock affects them alike.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "verdict.cuh"

namespace checks {

class Event {
 public:
  Event() { require(cudaEventCreate(&event_), "cudaEventCreate"); }
  ~Event() { cudaEventDestroy(event_); }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  void record() const { require(cudaEventRecord(event_), "cudaEventRecord"); }
  float milliseconds_since(const Event& start) const {
    float milliseconds = 0;
    require(cudaEventSynchronize(event_), "a timed kernel");
    require(cudaEventElapsedTime(&milliseconds, start.event_, event_), "cudaEventElapsedTime");
    return milliseconds;
  }

 private:
  cudaEvent_t event_ = nullptr;
};

/// Each piece enqueues its work on the default stream.
inline std::vector<float> median_milliseconds(const std::vector<std::function<void()>>& pieces) {
  constexpr size_t kRounds = 201;
  const Event start;
  const Event stop;
  std::vector<std::vector<float>> times(pieces.size());
  for (size_t round = 0; round != kRounds; ++round) {
    for (size_t turn = 0; turn != pieces.size(); ++turn) {
      const size_t piece = (round + turn) % pieces.size();
      pieces[piece]();  // Keeps the GPU busy, so that the time leaves out the launch.
      start.record();
      pieces[piece]();
      stop.record();
      times[piece].push_back(stop.milliseconds_since(start));
    }
  }
  std::vector<float> medians;
  for (std::vector<float>& samples : times) {
    std::sort(samples.begin(), samples.end());
    medians.push_back(samples[kRounds / 2]);
  }
  return medians;
}

}  // namespace checks
