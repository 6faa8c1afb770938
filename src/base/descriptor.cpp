#include "base/descriptor.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <string>
#include <system_error>
#include <vector>

#include <memlane/error.hpp>

#include "base/fork.hpp"
#include "base/immortal.hpp"
#include "base/spin_lock.hpp"

namespace memlane::detail {
namespace {

class OpenDescriptors final : private ForkParticipant {
 public:
  static OpenDescriptors& instance() {
    static constinit Immortal<OpenDescriptors> open;
    return open.get([] { return new OpenDescriptors; });
  }

  SpinLock lock;
  std::vector<int> numbers;

 private:
  void before_fork() noexcept override { lock.lock(); }
  void after_fork(bool in_child) noexcept override {
    if (in_child) {
      for (const int number : numbers) close(number);
      numbers.clear();
    }
    lock.unlock();
  }

  ForkRegistration registration_{*this, ForkRank::labels};
};

}  // namespace

Descriptor::Descriptor(int number) {
  if (number < 0) return;
  try {
    *this = from([&] { return number; });
  } catch (...) {
    close(number);
    throw;
  }
  fcntl(number, F_SETFD, FD_CLOEXEC);
}

Descriptor Descriptor::from(const std::function<int()>& open) {
  OpenDescriptors& all = OpenDescriptors::instance();
  Descriptor made;
  const std::lock_guard guard(all.lock);
  made.generation_ = fork_generation();
  all.numbers.reserve(all.numbers.size() + 1);
  made.number_ = open();
  if (made.number_ >= 0) all.numbers.push_back(made.number_);
  return made;
}

Descriptor::~Descriptor() {
  if (!*this) return;
  OpenDescriptors& all = OpenDescriptors::instance();
  {
    const std::lock_guard guard(all.lock);
    std::erase(all.numbers, number_);
  }
  // The last close of a large memory file takes long, so it is made with no lock held.
  close(number_);
}

int Descriptor::number() const noexcept {
  return number_ >= 0 && generation_ == fork_generation() ? number_ : -1;
}

void throw_system_failure(const char* call) {
  const int code = errno;
  const std::string message =
      std::string(call) + " failed: " + std::generic_category().message(code);
  if (code == ENOMEM) throw OutOfMemory(message);
  throw DeviceError(message, code);
}

}  // namespace memlane::detail
