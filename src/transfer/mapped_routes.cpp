// Copies through a mapping, for tmpfs, whose small pages make the plain calls queue for locks.
#include <fcntl.h>

#include <algorithm>
#include <atomic>
#include <chrono>

#include <memlane/error.hpp>

#include "base/sizes.hpp"
#include "base/thread_pool.hpp"
#include "transfer/file_mapping.hpp"
#include "transfer/file_route.hpp"

namespace memlane::detail {
namespace {

/// For less, making and removing the mapping takes much of the gain.
constexpr std::size_t kSmallestMappedPart = 16 * kMiB;
/// Each thread is slower through a mapping, and with fewer the locks are not in the way.
constexpr std::size_t kFewestMappingThreads = 4;
/// Small enough for a ring to hold several for each thread, and large enough to spare the locks.
constexpr std::size_t kMappedWritePiece = kMiB;

/// The first `pread` of a page after it was written moves it to the system's list of active pages,
/// under one lock for all threads, which halves their rate. A mapping does not, but is slower than
/// later reads. Nothing tells which a page needs, so this times both and takes the faster.
class MappedReads final : public FileRoute {
 public:
  MappedReads(const File& file, const FilePart& part)
      : file_(file), mapping_(file.descriptor(), part.begin, part.end, false) {}

  [[nodiscard]] bool is_usable() const noexcept { return static_cast<bool>(mapping_); }
  [[nodiscard]] Needs needs() const override { return {}; }

  bool move(std::byte* host, std::uint64_t offset, std::size_t bytes) override {
    if (bytes < kSmallestTimed || is_refused_) return false;
    const bool is_trial = ++reads_ % kReadsPerTrial == 0;
    const bool maps = (mapped_cost_ * kMappingSurcharge < plain_cost_) != is_trial;
    const auto start = std::chrono::steady_clock::now();
    if (!maps) {
      file_.read(host, offset, bytes);
    } else if (!mapping_.read(host, offset, bytes) || file_.size() < offset + bytes) {
      is_refused_ = true;
      return false;
    }
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    learn(maps ? mapped_cost_ : plain_cost_, time.count() / static_cast<double>(bytes));
    return true;
  }

  void leave(std::uint64_t offset, std::size_t bytes) noexcept override {
    mapping_.release(offset, bytes);
  }

 private:
  static constexpr std::size_t kSmallestTimed = 64 * kKiB;
  /// This seldom, the slower way is tried again.
  static constexpr std::size_t kReadsPerTrial = 256;
  /// Its pages have yet to be released, which interrupts every thread.
  static constexpr double kMappingSurcharge = 1.5;

  /// A thread that lost its core takes many times as long, so no sample counts more than double.
  static void learn(std::atomic<double>& cost, double sample) noexcept {
    const double known = cost;
    cost = known == 0 ? sample : (known + std::min(sample, 2 * known)) / 2;
  }

  const File& file_;
  FileMapping mapping_;
  std::atomic<std::size_t> reads_{0};
  /// Seconds for a byte, or zero at first.
  std::atomic<double> plain_cost_{0};
  std::atomic<double> mapped_cost_{0};
  std::atomic<bool> is_refused_{false};
};

/// `pwrite` holds the file's lock while it allocates and copies, so threads add nothing to it. Here
/// only the allocation takes turns, and the file grows no further than the pieces that have begun.
class MappedWrites final : public FileRoute {
 public:
  MappedWrites(const File& file, const FilePart& part)
      : file_(file),
        mapping_(file.reopen(O_RDWR).number(), part.begin, part.end, true),
        end_(part.end),
        reserved_(part.end - part.begin <= part.bytes + part.bytes / kBytesPerGap ? part.begin
                                                                                  : part.end) {}

  [[nodiscard]] bool is_usable() const noexcept { return static_cast<bool>(mapping_); }
  [[nodiscard]] Needs needs() const override { return {copy_threads(), kMappedWritePiece}; }

  bool move(std::byte* host, std::uint64_t offset, std::size_t bytes) override {
    if (bytes < kSmallestMappedWrite || is_refused_) return false;
    reserve_around(offset, bytes);
    // The last byte extends the file.
    const bool written =
        file_.allocate(offset + bytes - 1, 1) && mapping_.write(host, offset, bytes);
    if (!written) is_refused_ = true;
    return written;
  }

  void leave(std::uint64_t offset, std::size_t bytes) noexcept override {
    mapping_.release(offset, bytes);
  }

 private:
  /// It takes three system calls.
  static constexpr std::size_t kSmallestMappedWrite = 32 * kKiB;
  /// Allocating and copying slow each other down, so they take long turns.
  static constexpr std::size_t kReservedAtOnce = 128 * kMiB;
  /// A part with more gaps than this is not reserved ahead, which would fill them.
  static constexpr std::size_t kBytesPerGap = 64;

  void reserve_around(std::uint64_t offset, std::size_t bytes) {
    std::uint64_t reserved = reserved_;
    if (offset + bytes <= reserved) return;
    const std::uint64_t next = std::min(offset + kReservedAtOnce, end_);
    if (!reserved_.compare_exchange_strong(reserved, next)) return;
    try {
      file_.reserve(reserved, next - reserved);
    } catch (const FileError&) {
      is_refused_ = true;  // The plain calls write as much as fits.
    }
  }

  const File& file_;
  FileMapping mapping_;
  const std::uint64_t end_;
  std::atomic<std::uint64_t> reserved_;
  std::atomic<bool> is_refused_{false};
};

template <typename Mapped>
std::unique_ptr<FileRoute> try_mapping(const File& file, const FilePart& part) {
  if (part.bytes < kSmallestMappedPart || copy_threads() < kFewestMappingThreads) return nullptr;
  if (!file.is_in_tmpfs()) return nullptr;
  auto route = std::make_unique<Mapped>(file, part);
  if (!route->is_usable()) return nullptr;
  return route;
}

}  // namespace

std::unique_ptr<FileRoute> try_mapped_reads(const File& file, const FilePart& part) {
  std::unique_ptr<FileRoute> route = try_mapping<MappedReads>(file, part);
  if (route && file.has_holes()) return nullptr;  // Reading them that way would fill them.
  return route;
}

std::unique_ptr<FileRoute> try_mapped_writes(const File& file, const FilePart& part) {
  return try_mapping<MappedWrites>(file, part);
}

}  // namespace memlane::detail
