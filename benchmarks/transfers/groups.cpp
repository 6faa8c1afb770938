#include "transfers/groups.hpp"

#include <bit>
#include <chrono>
#include <ctime>
#include <ostream>
#include <thread>

#include <memlane/pool.hpp>

#include "transfers/cases.hpp"
#include "transfers/file_cases.hpp"
#include "transfers/report.hpp"
#include "writers/figures.hpp"

namespace memlane::bench::transfers {
namespace {

using namespace std::chrono_literals;

constexpr MemoryKind kPageable = MemoryKind::host;
constexpr MemoryKind kPinned = MemoryKind::pinned;
constexpr MemoryKind kDevice = MemoryKind::device;
constexpr MemoryKind kManaged = MemoryKind::managed;

constexpr Direction kUp = {kPageable, kDevice};
constexpr Direction kDown = {kDevice, kPageable};

/// For the cases that give the headline rates, and their ceiling.
constexpr double kHeadlineSecondsPerRoute = 0.2;

bool involves(Direction direction, MemoryKind kind) {
  return direction.from == kind || direction.to == kind;
}

/// Powers of 4, and every power of 2 in the range where the routes change.
std::vector<std::size_t> sweep_sizes(std::size_t most) {
  std::vector<std::size_t> sizes;
  for (std::size_t bytes = 1; bytes <= most; bytes *= 2) {
    const bool dense = bytes >= 64 * kKiB && bytes <= 64 * kMiB;
    if (dense || std::countr_zero(bytes) % 2 == 0) sizes.push_back(bytes);
  }
  return sizes;
}

class GroupRun {
 public:
  GroupRun(std::string group, const Options& options, Workspace& space, Results& results,
           std::ostream& out)
      : group_(std::move(group)),
        options_(options),
        space_(space),
        results_(results),
        out_(out),
        printed_(results.points.size()) {}

  void run() {
    attempt("", [&] {
      if (group_ == "two-cores") two_cores();
      if (group_ == "sweep") sweep();
      if (group_ == "tasks") tasks();
      if (group_ == "batch") batch();
      if (group_ == "fill") fill();
      if (group_ == "strided") strided();
      if (group_ == "idle") idle();
      if (group_ == "pinned") pinned();
      if (group_ == "file") file();
      if (group_ == "cached") cached_file(folder(), "file");
      if (group_ == "tmpfs") cached_file("/dev/shm", "tmpfs");
      if (group_ == "uncached") uncached_file();
    });
    print_new_points();
  }

 private:
  void sweep() {
    const std::vector<std::size_t> sizes = sweep_sizes(space_.max_size());
    for_each({kUp, kDown, {kPinned, kDevice}, {kDevice, kPinned}}, [&](Direction direction) {
      sweep_copies(direction, sizes, kHeadlineSecondsPerRoute);
    });
    for_each({{kDevice, kDevice},
              {kPageable, kPageable},
              {kPinned, kPinned},
              {kManaged, kDevice},
              {kDevice, kManaged},
              {kPageable, kManaged},
              {kManaged, kPageable}},
             [&](Direction direction) { sweep_copies(direction, sizes); });
    for (const std::size_t bytes : sizes) {
      Case work = fill_case(space_, 1, bytes);
      work.extend_if_behind = true;
      add(work);
    }
  }

  void two_cores() {
    std::vector<std::size_t> sizes = sweep_sizes(space_.max_size());
    if (sizes.back() > kGiB) std::erase(sizes, kGiB);  // Its neighbours say as much.
    for_each({kUp,
              kDown,
              {kPageable, kPageable},
              {kPinned, kPinned},
              {kPageable, kManaged},
              {kManaged, kPageable}},
             [&](Direction direction) { sweep_copies(direction, sizes); });
  }

  void sweep_copies(Direction direction, const std::vector<std::size_t>& sizes,
                    double seconds_per_route = Case().seconds_per_route) {
    if (involves(direction, kManaged)) {
      const MemoryView& managed = space_.random(kManaged).view;
      space_.peer().make_resident(managed.data(), managed.size_bytes());
    }
    for (const std::size_t bytes : sizes) {
      Case work = copy_case(space_, direction, bytes);
      work.seconds_per_route = seconds_per_route;
      work.extend_if_behind = true;
      add(work);
    }
    print_new_points();
  }

  void tasks() {
    for_each({kUp, kDown, {kPinned, kDevice}, {kDevice, kDevice}}, [&](Direction direction) {
      for (const std::size_t bytes : {4 * kKiB, kMiB, 64 * kMiB}) {
        if (bytes <= space_.max_size()) add(task_case(space_, direction, bytes));
      }
    });
  }

  void batch() {
    for_each({kUp, {kPinned, kDevice}, {kDevice, kDevice}, kDown},
             [&](Direction direction) { add(batch_case(space_, direction, BatchShape::pages)); });
    for_each({kUp, {kPinned, kDevice}, {kDevice, kDevice}}, [&](Direction direction) {
      Case work = batch_case(space_, direction, BatchShape::odd);
      work.seconds_per_route /= 2;
      add(work);
    });
  }

  void fill() {
    for (const std::size_t value_bytes : {16, 8, 4}) {
      add(fill_case(space_, value_bytes, at_most(kGiB)));
    }
  }

  void strided() {
    const std::size_t span = at_most(64 * kMiB);
    for (const Rows rows :
         {Rows{span / (16 * kKiB), 15 * kKiB, 16 * kKiB}, Rows{span / kKiB, 256, kKiB}}) {
      for_each({kUp, {kPinned, kDevice}, {kDevice, kDevice}},
               [&](Direction direction) { add(strided_case(space_, direction, rows)); });
    }
  }

  void idle() {
    for_each({kUp, kDown}, [&](Direction direction) {
      Case work = copy_case(space_, direction, at_most(16 * kMiB));
      work.name += ", after 5 ms";
      work.before_sample = [] { std::this_thread::sleep_for(5ms); };
      add(work);
    });
    print_new_points();

    const std::size_t bytes = at_most(256 * kMiB);
    space_.random(kDevice).view.copy_from_host(space_.random(kPageable).next(bytes).data, 0, bytes);
    std::this_thread::sleep_for(20ms);
    const std::chrono::duration<double> sleep = 300ms;
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(sleep);
    const double used = static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC;
    results_.idle_cores = used / sleep.count();
    out_ << "  CPU time in 300 ms of sleep, from 20 ms after a copy: " << fixed(used * 1e3, 2)
         << " ms\n";
  }

  void pinned() {
    if (!space_.on_gpu()) return;
    add(pinned_case(space_, at_most(kGiB)));
    print_new_points();

    const std::size_t requested = at_most(kGiB) + kMiB;
    const Pool pool(space_.device(), {.kind = kPinned});
    void* block = pool.allocate(requested);
    const std::size_t reserved = pool.stats().reserved_bytes;
    pool.deallocate(block);
    results_.pinned_requested_bytes = requested;
    results_.pinned_reserved_bytes = reserved;
    out_ << "  A request for " << size_text(requested) << " reserves " << size_text(reserved)
         << '\n';
  }

  void file() { add(file_case(space_, folder(), space_.max_size())); }

  void cached_file(const std::filesystem::path& where, const std::string& place) {
    if (std::filesystem::space(where).available < space_.max_size()) {
      out_ << "  " << where.string() << " has no room for the " << group_ << " group\n";
      return;
    }
    add_cached_file_cases(space_, where, place, space_.max_size(),
                          [this](const Case& work) { add(work); });
  }

  void uncached_file() {
    add_uncached_file_case(space_, folder(), at_most(kGiB),
                           [this](const Case& work) { add(work); });
  }

  [[nodiscard]] std::filesystem::path folder() const {
    return options_.folder ? *options_.folder : std::filesystem::temp_directory_path().string();
  }

  [[nodiscard]] std::size_t at_most(std::size_t bytes) const {
    return std::min(bytes, space_.max_size());
  }

  /// Passes over the directions that the device lacks.
  void for_each(const std::vector<Direction>& directions,
                const std::function<void(Direction)>& body) {
    for (const Direction direction : directions) {
      const bool needs_gpu = involves(direction, kPinned) || involves(direction, kManaged);
      if (space_.on_gpu() || !needs_gpu) attempt(name_of(direction), [&] { body(direction); });
    }
  }

  void attempt(const std::string& what, const std::function<void()>& body) {
    try {
      body();
    } catch (const std::exception& error) {
      fail(what, std::string("failed: ") + error.what());
    }
  }

  void fail(const std::string& what, const std::string& error) {
    results_.failures.push_back(group_ + (what.empty() ? " " : ", " + what + " ") + error);
    out_ << results_.failures.back() << std::endl;
  }

  void add(const Case& work) {
    results_.points.push_back(
        {group_, work.name, work.bytes, measure(work, space_.peer(), options_.effort)});
    for (const RouteTime& route : results_.points.back().routes) {
      if (route.error.empty()) continue;
      fail(work.name + ", " + size_text(work.bytes) + ", " + route.name, route.error);
    }
  }

  void print_new_points() {
    write_points(std::span(results_.points).subspan(printed_), out_);
    printed_ = results_.points.size();
    out_.flush();
  }

  std::string group_;
  const Options& options_;
  Workspace& space_;
  Results& results_;
  std::ostream& out_;
  std::size_t printed_;
};

}  // namespace

void run_group(const std::string& group, const Options& options, Workspace& space, Results& results,
               std::ostream& out) {
  const auto start = std::chrono::steady_clock::now();
  const std::size_t before = results.points.size();
  GroupRun(group, options, space, results, out).run();
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  if (results.points.size() > before)
    out << "  (" << group << " took " << fixed(time.count(), 1) << " s)" << std::endl;
}

}  // namespace memlane::bench::transfers
