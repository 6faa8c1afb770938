#include "sharing/held_page.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/select.h>

#include <algorithm>
#include <atomic>
#include <string>
#include <tuple>
#include <utility>

#include <memlane/error.hpp>

#include "base/per_process.hpp"
#include "base/weak_table.hpp"

namespace memlane::detail::sharing {
namespace {

/// The limit rises in steps, because some programs visit every number below it.
constexpr rlim_t kLimitStep = 1024;

struct HeldPages {
  using Key = std::tuple<DeviceIdentity, Address, std::uint64_t>;

  /// For one more. The caller holds the table's lock.
  void make_room() {
    if (count < added_room) return;
    rlimit limit{};
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0) throw_system_failure("getrlimit");
    const rlim_t step = std::min(kLimitStep, limit.rlim_max - limit.rlim_cur);
    const rlimit raised{limit.rlim_cur + step, limit.rlim_max};
    if (step != 0 && setrlimit(RLIMIT_NOFILE, &raised) == 0) {
      added_room += step;
    } else if (count >= limit.rlim_cur / 2) {
      throw DeviceError("its pages would take over half of the " + std::to_string(limit.rlim_cur) +
                            " files that this process may open (ulimit -n)",
                        EMFILE);
    }
  }

  WeakTable<Key, const Descriptor> table;
  std::atomic<rlim_t> count{0};
  rlim_t added_room = 0;
};

class HeldPage {
 public:
  /// Leaves the low numbers to the program if it can, as `select` takes no others.
  HeldPage(HeldPages& all, Descriptor opened)
      : all_(all), descriptor_(fcntl(opened.number(), F_DUPFD_CLOEXEC, FD_SETSIZE)) {
    if (!descriptor_) descriptor_ = std::move(opened);
    ++all_.count;
  }
  ~HeldPage() { --all_.count; }
  HeldPage(const HeldPage&) = delete;
  HeldPage& operator=(const HeldPage&) = delete;

  [[nodiscard]] const Descriptor& descriptor() const noexcept { return descriptor_; }

 private:
  HeldPages& all_;
  Descriptor descriptor_;
};

constinit PerProcess<HeldPages> held_pages;

}  // namespace

std::shared_ptr<const Descriptor> find_held_page(const DeviceIdentity& device,
                                                 const SharedPage& page) {
  HeldPages* all = held_pages.find();
  return all != nullptr ? all->table.find({device, page.address, page.serial}) : nullptr;
}

std::shared_ptr<const Descriptor> hold_page(const DeviceIdentity& device, const SharedPage& page,
                                            Descriptor opened) {
  HeldPages& all = held_pages.get();
  const HeldPages::Key key{device, page.address, page.serial};
  return all.table.find_or_make(key, [&] {
    all.make_room();
    const auto held = std::make_shared<HeldPage>(all, std::move(opened));
    return std::shared_ptr<const Descriptor>(held, &held->descriptor());
  });
}

}  // namespace memlane::detail::sharing
