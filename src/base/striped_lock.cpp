#include "base/striped_lock.hpp"

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/fork.hpp"
#include "base/immortal.hpp"

namespace memlane::detail {
namespace {

class Stripes final : private ForkParticipant {
 public:
  static SpinLock& of(const void* object) {
    static constinit Immortal<Stripes> instance;
    auto& stripes = instance.get([] { return new Stripes; }).stripes_;
    return stripes[reinterpret_cast<std::uintptr_t>(object) % stripes.size()].lock;
  }

 private:
  static constexpr std::size_t kStripes = 31;  // A prime, so that aligned addresses spread out.
  static constexpr std::size_t kCacheLine = 64;

  struct alignas(kCacheLine) Stripe {
    SpinLock lock;
  };

  void before_fork() noexcept override {
    for (Stripe& stripe : stripes_) stripe.lock.lock();
  }
  void after_fork(bool /*in_child*/) noexcept override {
    for (Stripe& stripe : stripes_) stripe.lock.unlock();
  }

  std::array<Stripe, kStripes> stripes_;
  ForkRegistration registration_{*this, ForkRank::stream};
};

}  // namespace

SpinLock& striped_lock(const void* object) { return Stripes::of(object); }

}  // namespace memlane::detail
