// A pool's lanes, and which stream has which.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <unordered_map>
#include <vector>

#include "device/stream_state.hpp"
#include "pool/lane.hpp"
#include "pool/ledger.hpp"

namespace memlane::detail {

/// A kept stream is keyed by its state and a bare one by its id, never by a handle, which the
/// driver reuses. One stream known both ways has two lanes, which is safe. Calls need the pool's
/// lock unless they say otherwise.
class Lanes {
 public:
  explicit Lanes(Backend& backend);

  [[nodiscard]] static std::uint64_t key_of(const StreamState& state) noexcept {
    return kept_key(state.serial());
  }
  [[nodiscard]] static std::uint64_t key_of(const Backend& backend, std::uint64_t id) noexcept {
    return id << kTagBits | (backend.type() == DeviceType::cpu ? kBareCpu : kBareGpu);
  }
  /// Stands in for an id where that cannot be asked for.
  [[nodiscard]] static std::uint64_t handle_key(NativeStream stream) noexcept;

  /// Needs no lock.
  [[nodiscard]] Lane& host() const noexcept { return *host_; }
  /// For work that can be given no fence, so that only a barrier ends it. Needs no lock.
  [[nodiscard]] Lane& unfenced() const noexcept { return *unfenced_; }

  /// Null unless the lane was looked up lately. Needs no lock.
  [[nodiscard]] Lane* recall(std::uint64_t key) const noexcept {
    Lane* lane = recent_[place_of(key)].load(std::memory_order_acquire);
    return lane != nullptr && lane->key.load() == key ? lane : nullptr;
  }
  /// As `recall`, and pins the lane so that it cannot pass to another stream.
  [[nodiscard]] Lane* recall_pinned(std::uint64_t key) const noexcept;

  /// `observer` is to call `close` when the stream's last handle goes.
  [[nodiscard]] Lane& open_kept(Backend& backend, NativeStream stream, StreamState& state,
                                const std::weak_ptr<StreamObserver>& observer);
  /// The lane comes pinned.
  [[nodiscard]] Lane& open_bare(Backend& backend, NativeStream stream, std::uint64_t key);
  [[nodiscard]] Lane& open_captured();

  /// The lane for the work of a bare stream that cannot be touched just now, because of a capture.
  /// That work is pending until a barrier, or until the handle comes again, to `unpark`.
  [[nodiscard]] Lane& park(Backend& backend, NativeStream stream);
  void unpark(NativeStream stream) noexcept;
  /// Needs no lock.
  [[nodiscard]] bool has_parked() const noexcept {
    return has_parked_.load(std::memory_order_relaxed);
  }

  /// Notes that a kept stream is gone, and returns its lane if it had one.
  Lane* close(std::uint64_t serial) noexcept;
  /// Lets go of the closed streams that can take their last fence.
  void release_closed(Discards& discards, const Lane* just_closed = nullptr) noexcept;
  /// The lane's graphs are gone.
  void close_captured(Lane& lane) noexcept;

  /// A number for `Timeline::is_over` that has not been used yet.
  [[nodiscard]] std::uint64_t next_round() noexcept { return ++round_; }

  [[nodiscard]] std::deque<Lane>& all() noexcept { return lanes_; }

 private:
  static constexpr unsigned kTagBits = 2;
  static constexpr std::uint64_t kBareCpu = 1;
  static constexpr std::uint64_t kBareGpu = 3;
  static constexpr std::size_t kRecent = 512;

  [[nodiscard]] static std::uint64_t kept_key(std::uint64_t serial) noexcept {
    return serial << kTagBits;
  }
  /// Serials and ids both count up from near zero, so each sort starts at its own end.
  [[nodiscard]] static std::size_t place_of(std::uint64_t key) noexcept {
    return ((key >> kTagBits) + (key & 1) * (kRecent / 2)) % kRecent;
  }

  [[nodiscard]] Lane* find(std::uint64_t key) noexcept;
  /// A settled lane, which stays last in `unused_` until `bind`.
  [[nodiscard]] Lane& prepare_unused();
  void bind(std::uint64_t key, Backend* backend, NativeStream kept);
  [[nodiscard]] bool has_settled(Lane& lane) noexcept;
  void reclaim_one();

  std::array<std::atomic<Lane*>, kRecent> recent_{};
  std::atomic<bool> has_parked_{false};
  std::deque<Lane> lanes_;
  Lane* host_;
  Lane* unfenced_;
  std::unordered_map<std::uint64_t, Lane*> by_key_;
  struct Parked {
    Lane* lane = nullptr;
    bool is_waiting = false;
  };
  std::unordered_map<std::uint64_t, Parked> parked_;  // By `handle_key`.
  // Each has room for every lane, so moving one between them cannot fail.
  std::vector<Lane*> bare_;
  std::vector<Lane*> closing_;   // Closed, but still without a last fence.
  std::vector<Lane*> draining_;  // Closed, with work that may be pending.
  std::vector<Lane*> unused_;
  std::size_t cursor_ = 0;
  std::uint64_t round_ = 0;
};

}  // namespace memlane::detail
