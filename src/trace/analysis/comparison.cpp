#include "trace/analysis/comparison.hpp"

#include <algorithm>
#include <bit>

#include <memlane/detail/dry_pool.hpp>
#include <memlane/error.hpp>
#include <memlane/pool.hpp>

#include "trace/replay.hpp"

namespace memlane::trace {
namespace {

constexpr std::size_t kSamples = 6000;

class DryRun {
 public:
  DryRun(const PoolTrace& trace, std::optional<std::size_t> limit)
      : trace_(&trace), pool_(detail::make_dry_pool(options_for_replay(trace, limit))) {
    pool_.set_limit(limit);
    do {
      streams_.emplace_back(pool_.device());
    } while (streams_.size() < trace.streams);
    seen_.addresses.resize(trace.blocks.size());
  }

  /// Throws `OutOfMemory`.
  void run_until(std::size_t moment, const Progress& progress) {
    const std::size_t stride = moment / kSamples + 1;
    for (std::size_t first = 0; first < moment; first += stride) {
      progress(first);
      const std::size_t end = std::min(first + stride, moment);
      for (std::size_t event = first; event < end; ++event) play(trace_->events[event]);
      // Nothing trims this pool, so it still holds its peak.
      seen_.reserved.push_back(
          {static_cast<std::uint32_t>(first), pool_.stats().peak_reserved_bytes});
    }
  }

  void request(const Failure& failure) {
    static_cast<void>(
        pool_.allocate(failure.bytes, streams_[trace_->events[failure.event].stream]));
  }

  [[nodiscard]] Comparison take() { return std::move(seen_); }

 private:
  void play(const Event& event) {
    if (event.action == Action::fail) return;
    const Stream& stream = streams_[event.stream];
    const Block& block = trace_->blocks[event.block];
    std::uint64_t& address = seen_.addresses[event.block];
    if (event.action == Action::allocate) {
      const auto alignment = std::max(std::size_t{1} << block.alignment_log2, kDefaultAlignment);
      address = std::bit_cast<std::uint64_t>(pool_.allocate(block.bytes, stream, alignment));
    } else if (event.action == Action::free) {
      pool_.deallocate(std::bit_cast<void*>(address), stream);
    } else {
      pool_.record_use(std::bit_cast<void*>(address), stream);
    }
  }

  const PoolTrace* trace_;
  std::vector<Stream> streams_;
  Pool pool_;
  Comparison seen_;
};

}  // namespace

std::optional<Comparison> compare(const PoolTrace& pool, const Progress& progress) {
  try {
    DryRun run(pool, std::nullopt);
    run.run_until(pool.events.size(), progress);
    return run.take();
  } catch (const OutOfMemory&) {
    return std::nullopt;
  }
}

bool serves_failure(const PoolTrace& pool, std::size_t limit, const Progress& progress) {
  const Failure& failure = pool.failures.at(pool.failures.size() - 1);
  try {
    DryRun run(pool, limit);
    run.run_until(failure.event, progress);
    run.request(failure);
    return true;
  } catch (const OutOfMemory&) {
    return false;
  }
}

}  // namespace memlane::trace
