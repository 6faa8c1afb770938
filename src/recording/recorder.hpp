// The process's one recording. Every call is thread-safe, under a lock that nests inside a pool's.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "origin/origin.hpp"
#include "recording/format.hpp"

namespace memlane::detail::recording {

struct Destination;

/// A pool, as recordings know it. Its events are dropped until it has been introduced.
struct Subject {
  Subject() noexcept;

  const std::uint64_t id;
  std::atomic<std::uint64_t> introduced_to{0};  ///< The number of a recording.
};

/// Changes whenever a recording starts or ends. Never zero.
inline constinit std::atomic<std::uint64_t> recording_number{1};

[[nodiscard]] inline bool is_introduced(const Subject& pool) noexcept {
  return pool.introduced_to.load(std::memory_order_relaxed) ==
         recording_number.load(std::memory_order_relaxed);
}

/// Throws `FileError`, or `std::logic_error` if one is under way.
void start(const Destination& destination);
/// As `start`, but at the first introduction, and again in each forked child. A failure is then a
/// warning.
void start_when_needed(const Destination& destination);
/// Throws the `FileError` that cut the recording short, if one did.
void stop();
/// As `stop`, for the process's exit: each failure is one warning.
void stop_at_exit() noexcept;
/// Takes the recorder's lock and releases it.
void pass_lock();

struct Request {
  std::uint64_t stream = kNoStream;
  std::size_t bytes = 0;
  std::size_t alignment = 0;
  ScopeId scope = 0;
  SiteId site = 0;
  std::string_view name = {};
};

struct PoolFacts {
  std::string device;
  std::string kind;
  std::size_t limit = 0;
};

struct LiveRecord {
  std::uint64_t address = 0;
  Request request;
};

// If one of these cannot be written, the recording ends with a warning.
void introduce(Subject& pool, const PoolFacts& facts, std::size_t reserved,
               const std::vector<LiveRecord>& live) noexcept;
void note_facts(const Subject& pool, const PoolFacts& facts) noexcept;
void note_allocation(const Subject& pool, std::uint64_t address, const Request& request) noexcept;
void note_failure(const Subject& pool, const Request& request, std::size_t available) noexcept;
void note_free(const Subject& pool, std::uint64_t stream, std::uint64_t address) noexcept;
void note_use(const Subject& pool, std::uint64_t stream, std::uint64_t address) noexcept;
void note_rename(const Subject& pool, std::uint64_t address, std::string_view name) noexcept;
void note_reserved(const Subject& pool, std::size_t bytes) noexcept;
void note_close(const Subject& pool) noexcept;

}  // namespace memlane::detail::recording
