// Times the routes of a case in turn, and checks the bytes that each one writes.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "transfers/peer.hpp"
#include "transfers/results.hpp"

namespace memlane::bench::transfers {

/// Bytes that a sample must write.
struct Piece {
  std::byte* to = nullptr;
  const std::byte* from = nullptr;  ///< Null for a fill.
  std::size_t bytes = 0;
};

struct Route {
  std::string name;
  bool is_peer = false;
  /// All that is timed. It returns when the work is done.
  std::function<void()> run;
  /// The value that a fill repeats.
  std::vector<std::byte> pattern = {};
  /// False for a ceiling, which leaves out part of the work.
  bool is_checked = true;
};

struct Case {
  std::string name;
  std::size_t bytes = 0;
  std::vector<Route> routes = {};
  /// Chooses the memory for the next sample.
  std::function<void()> advance = [] {};
  /// What that sample must write.
  std::function<std::vector<Piece>()> pieces = [] { return std::vector<Piece>(); };
  std::function<void()> before_sample = [] {};
  std::function<void()> after_sample = [] {};
  /// A route stops short of `rounds` samples once they have taken `seconds_per_route`.
  std::size_t rounds = 9;
  double seconds_per_route = 0.08;
  /// Whether to take more samples, and pool them with the first, while memlane seems behind.
  bool extend_if_behind = false;
};

/// A route that throws, or writes wrong bytes, gets an error and no time; the others go on.
[[nodiscard]] std::vector<RouteTime> measure(const Case& work, Peer& peer, std::size_t effort);

}  // namespace memlane::bench::transfers
