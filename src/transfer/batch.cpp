#include "transfer/batch.hpp"

#include <algorithm>
#include <new>
#include <stdexcept>
#include <vector>

#include "transfer/host_work.hpp"
#include "transfer/settings.hpp"
#include "transfer/side_stream.hpp"
#include "transfer/staging.hpp"

namespace memlane::detail {
namespace {

/// From here a copy outlasts its own driver call many times over, and DMA takes no SM.
constexpr std::size_t kSmallestAlone = kMiB;
static_assert(kSmallestAlone <= Kernels::kLargestSegment);
/// How much of a batch that cannot be stopped is done between two reports.
constexpr std::size_t kReportStep = 256 * kMiB;

struct Ends {
  std::byte* to;
  std::byte* from;
};

bool are_alike(const Endpoint& first, const Endpoint& second) noexcept {
  return first.residence == second.residence && first.gpu == second.gpu &&
         first.is_mapped == second.is_mapped;
}

Segment segment(const std::byte* to, const std::byte* from, std::size_t bytes) noexcept {
  return {reinterpret_cast<Address>(to), reinterpret_cast<Address>(from), bytes};
}

/// Gathers segments, and launches them as soon as they fill a launch.
class Launcher {
 public:
  explicit Launcher(const Stream& stream) : stream_(stream) {}

  void add(const Segment& next) {
    segments_.push_back(next);
    if (segments_.size() == Kernels::kSegmentsPerLaunch) flush();
  }

  void flush() {
    if (segments_.empty()) return;
    gpu_of(stream_).kernels()->copy_segments(segments_, stream_.native());
    segments_.clear();
  }

 private:
  const Stream& stream_;
  std::vector<Segment> segments_;
};

void run_by_kernel(Gpu& gpu, const Sequence<Ends>& copies) {
  SideStream(gpu).run([&](const Stream& stream) {
    Launcher launcher(stream);
    copies.for_each(0, copies.size(), [&](const Ends& ends, std::size_t, std::size_t bytes) {
      launcher.add(segment(ends.to, ends.from, bytes));
    });
    launcher.flush();
  });
}

void run_on_threads(const Sequence<Ends>& copies) {
  run_on_host(copies.size(), {}, [&](std::size_t offset, std::size_t piece) {
    copies.for_each(offset, piece, [](const Ends& ends, std::size_t skipped, std::size_t bytes) {
      copy_bytes(ends.to + skipped, ends.from + skipped, bytes, Stores::cached);
    });
  });
}

/// The thread pool packs or unpacks the ring, and a kernel does the same from the other side.
void run_through_ring(Gpu& gpu, Direction direction, const Sequence<Ends>& copies) {
  // Calls `copy(to, from, bytes)` for each share, with the slot in place of one end.
  const auto for_each_share = [&](bool into_slot, std::size_t offset, std::byte* slot,
                                  std::size_t piece, auto copy) {
    copies.for_each(offset, piece, [&](const Ends& ends, std::size_t skipped, std::size_t bytes) {
      copy(into_slot ? slot : ends.to + skipped, into_slot ? ends.from + skipped : slot, bytes);
      slot += bytes;
    });
  };
  const bool upload = direction == Direction::upload;
  const StagingStores stores(direction, copies.size());
  const auto host_side = [&](std::size_t offset, std::byte* slot, std::size_t piece) {
    for_each_share(upload, offset, slot, piece, [&](std::byte* to, std::byte* from, std::size_t n) {
      copy_bytes(to, from, n, upload ? stores.at(offset) : stores_for(copies.size()));
    });
  };
  const auto gpu_side = [&](std::size_t offset, std::byte* slot, std::size_t flight,
                            const Stream& stream) {
    Launcher launcher(stream);
    for_each_share(!upload, offset, slot, flight,
                   [&](std::byte* to, std::byte* from, std::size_t bytes) {
                     launcher.add(segment(to, from, bytes));
                   });
    launcher.flush();
  };
  stage(gpu, {direction, copies.size(), host_side, gpu_side}, {});
}

}  // namespace

struct Batch::Group {
  Gpu* gpu;
  Way way;
  Sequence<Ends> copies = {};

  void run() const {
    if (copies.size() == 0) return;
    if (way == Way::kernel) return run_by_kernel(*gpu, copies);
    if (way == Way::host) return run_on_threads(copies);
    run_through_ring(*gpu, way == Way::upload ? Direction::upload : Direction::download, copies);
  }
};

Batch::Batch(std::size_t expected_copies) : is_lone_(expected_copies == 1) {
  items_.reserve(expected_copies);
}

void Batch::add(const Endpoint& to, const Endpoint& from, std::size_t bytes) {
  if (bytes > SIZE_MAX - size_) throw std::invalid_argument("the sum of the sizes wraps");
  const bool overlapping = to.overlaps(from, bytes);
  if (overlapping) step_ = kIndivisible;
  const bool alone = overlapping || is_lone_ || bytes >= kSmallestAlone;
  if (alone || kinds_.empty() || kinds_.back().way == Way::alone ||
      !are_alike(to, kinds_.back().to) || !are_alike(from, kinds_.back().from)) {
    add_kind(to, from, alone, bytes);
  }
  items_.add({to.pointer, from.pointer, kinds_.size() - 1}, bytes);
  size_ += bytes;
}

void Batch::add_kind(const Endpoint& to, const Endpoint& from, bool alone, std::size_t bytes) {
  Gpu* gpu = gpu_between(to, from);
  if (gpu != nullptr) gpu->require_usable("transfer");
  const Way way = [&] {
    if (alone || (gpu != nullptr && kernels_of(*gpu) == nullptr)) return Way::alone;
    if (gpu == nullptr) return Way::host;
    const bool reaches_to = to.is_reached_by_kernels_of(gpu);
    if (reaches_to && from.is_reached_by_kernels_of(gpu)) return Way::kernel;
    if ((reaches_to ? from : to).is_on_gpu()) return Way::alone;
    return reaches_to ? Way::upload : Way::download;
  }();
  const bool queues =
      way == Way::kernel ||
      (way == Way::alone && ContiguousCopy(to, from, bytes).route() == Route::queued);
  if (kinds_.empty() && queues) route_ = Route::queued;
  if (!queues || (gpu_ != nullptr && gpu != gpu_)) route_ = Route::host;
  if (gpu_ == nullptr) gpu_ = gpu;
  kinds_.push_back({to, from, gpu, way});
}

ContiguousCopy Batch::alone(const Item& item, std::size_t skipped, std::size_t bytes) const {
  Endpoint to = kinds_[item.kind].to;
  Endpoint from = kinds_[item.kind].from;
  to.pointer = item.to + skipped;
  from.pointer = item.from + skipped;
  return {to, from, bytes};
}

void Batch::queue(const Stream& stream, std::size_t offset, std::size_t part) const {
  Launcher launcher(stream);
  items_.for_each(offset, part, [&](const Item& item, std::size_t skipped, std::size_t bytes) {
    if (kinds_[item.kind].way == Way::kernel) {
      launcher.add(segment(item.to + skipped, item.from + skipped, bytes));
    } else {
      alone(item, skipped, bytes).queue(stream, 0, bytes);
    }
  });
  launcher.flush();
}

std::size_t Batch::run(const Progress& progress) {
  if (route_ == Route::queued) return Operation::run(progress);
  const std::size_t step = progress.can_stop() ? step_ : std::max(step_, kReportStep);
  return progress.in_steps(
      size_, step, [this](std::size_t offset, std::size_t bytes) { run_part(offset, bytes); });
}

void Batch::run_part(std::size_t offset, std::size_t part) const {
  std::vector<Group> groups;
  // Without memory for its group, a copy goes alone: a CPU stream could not report the failure.
  const auto join_group = [&](const Kind& kind, const Ends& ends, std::size_t bytes) {
    auto group = std::find_if(groups.begin(), groups.end(), [&](const Group& each) {
      return each.gpu == kind.gpu && each.way == kind.way;
    });
    try {
      if (group == groups.end()) group = groups.insert(group, {kind.gpu, kind.way});
      group->copies.add(ends, bytes);
      return true;
    } catch (const std::bad_alloc&) {
      return false;
    }
  };
  items_.for_each(offset, part, [&](const Item& item, std::size_t skipped, std::size_t bytes) {
    const Kind& kind = kinds_[item.kind];
    if (kind.way == Way::alone ||
        !join_group(kind, {item.to + skipped, item.from + skipped}, bytes)) {
      alone(item, skipped, bytes).run({});
    }
  });
  for (const Group& group : groups) group.run();
}

}  // namespace memlane::detail
