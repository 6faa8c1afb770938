#include "transfers/measure.hpp"

#include <chrono>
#include <numeric>
#include <random>
#include <stdexcept>

namespace memlane::bench::transfers {
namespace {

using Clock = std::chrono::steady_clock;

/// A quick case is repeated for this long, which gives a small copy hundreds of samples.
constexpr double kLeastSeconds = 0.015;
constexpr std::size_t kMostRounds = 1000;
/// From this size on the checked sample counts too: a warm-up would cost much and change little.
constexpr std::size_t kNoWarmUpBytes = 256 * kMiB;
constexpr int kMostExtensions = 2;
/// A case that has taken this long is extended only once.
constexpr double kSlowCaseSeconds = 0.6;

// A check covers every byte up to this size, and beyond it windows spread from end to end.
constexpr std::size_t kWholeCheckBytes = kMiB;
constexpr std::size_t kWindows = 64;
constexpr std::size_t kWindowBytes = 4 * kKiB;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

/// Spoils a destination before a sample, and compares it afterwards.
class ByteCheck {
 public:
  ByteCheck(const std::vector<Piece>& pieces, const Route& route, Peer& peer) : peer_(peer) {
    const std::size_t count = std::min(pieces.size(), kWindows);
    for (std::size_t at = 0; at < count; ++at) {
      const Piece& piece = pieces[count == 1 ? 0 : at * (pieces.size() - 1) / (count - 1)];
      if (piece.bytes <= kWholeCheckBytes) {
        spoil(piece, 0, piece.bytes, route);
        continue;
      }
      for (std::size_t window = 0; window < kWindows; ++window) {
        spoil(piece, window * (piece.bytes - kWindowBytes) / (kWindows - 1), kWindowBytes, route);
      }
    }
  }

  void verify() const {
    // Backwards, since the end is what a call that returns too early has left unwritten.
    for (auto window = windows_.rbegin(); window != windows_.rend(); ++window) {
      std::vector<std::byte> found(window->expected.size());
      peer_.copy_now(found.data(), window->to + window->offset, found.size());
      if (found == window->expected) continue;
      const std::size_t wrong = std::ranges::mismatch(found, window->expected).in1 - found.begin();
      throw std::runtime_error("wrong byte at offset " + std::to_string(window->offset + wrong));
    }
  }

 private:
  struct Window {
    const std::byte* to;
    std::size_t offset;
    std::vector<std::byte> expected;
  };

  void spoil(const Piece& piece, std::size_t offset, std::size_t bytes, const Route& route) {
    std::vector<std::byte> expected(bytes);
    if (piece.from != nullptr) {
      peer_.copy_now(expected.data(), piece.from + offset, bytes);
    } else {
      for (std::size_t at = 0; at < bytes; ++at) {
        expected[at] = route.pattern[(offset + at) % route.pattern.size()];
      }
    }
    std::vector<std::byte> inverted = expected;
    for (std::byte& value : inverted) value = ~value;
    peer_.copy_now(piece.to + offset, inverted.data(), bytes);
    windows_.push_back({piece.to, offset, std::move(expected)});
  }

  Peer& peer_;
  std::vector<Window> windows_;
};

class Sampler {
 public:
  Sampler(const Case& work, Peer& peer, std::size_t effort)
      : work_(work), peer_(peer), effort_(effort), records_(work.routes.size()) {
    order_.resize(records_.size());
    std::iota(order_.begin(), order_.end(), 0);
    if (work.bytes >= kNoWarmUpBytes) return;
    for (const std::size_t route : order_) {
      sample(route);
      records_[route].seconds.clear();
    }
  }

  /// Adds samples in rounds, each with the routes in a random order. A repeating one would give
  /// some route most of the slices that start a line of the page table, which are slower.
  void add_samples() {
    const Clock::time_point start = Clock::now();
    std::vector<double> spent(records_.size());
    for (std::size_t round = 0; round < kMostRounds * effort_; ++round) {
      if (round >= work_.rounds * effort_ && seconds_since(start) >= kLeastSeconds * effort_) break;
      for (const std::size_t route : order_) {
        if (spent[route] < work_.seconds_per_route * effort_) spent[route] += sample(route);
      }
      std::ranges::shuffle(order_, random_);
    }
  }

  [[nodiscard]] std::vector<RouteTime> times() const {
    std::vector<RouteTime> times;
    for (std::size_t at = 0; at < records_.size(); ++at) {
      const Record& record = records_[at];
      RouteTime& time = times.emplace_back(
          RouteTime{work_.routes[at].name, work_.routes[at].is_peer, 0, 0, record.error});
      if (!record.error.empty()) continue;
      time.seconds = median(record.seconds);
      time.samples = record.seconds.size();
    }
    return times;
  }

 private:
  struct Record {
    std::vector<double> seconds;
    bool checked = false;
    std::string error;
  };

  /// A route's first sample has its bytes checked.
  double sample(std::size_t index) {
    const Route& route = work_.routes[index];
    Record& record = records_[index];
    if (!record.error.empty()) return 0;
    try {
      work_.advance();
      const bool checks = route.is_checked && !record.checked;
      const ByteCheck check(checks ? work_.pieces() : std::vector<Piece>(), route, peer_);
      work_.before_sample();
      const Clock::time_point start = Clock::now();
      route.run();
      const double seconds = seconds_since(start);
      check.verify();
      work_.after_sample();
      record.checked = true;
      return record.seconds.emplace_back(seconds);
    } catch (const std::exception& error) {
      record.error = std::string("failed: ") + error.what();
      return 0;
    }
  }

  const Case& work_;
  Peer& peer_;
  std::size_t effort_;
  std::vector<Record> records_;
  std::vector<std::size_t> order_;
  std::mt19937 random_;
};

}  // namespace

std::vector<RouteTime> measure(const Case& work, Peer& peer, std::size_t effort) {
  const Clock::time_point start = Clock::now();
  Sampler sampler(work, peer, effort);
  sampler.add_samples();
  for (int extension = 0; work.extend_if_behind && extension < kMostExtensions; ++extension) {
    if (extension > 0 && seconds_since(start) > kSlowCaseSeconds * effort) break;
    if (!Point{"", "", work.bytes, sampler.times()}.is_behind()) break;
    sampler.add_samples();
  }
  return sampler.times();
}

}  // namespace memlane::bench::transfers
