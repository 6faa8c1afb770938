#include <memlane/detail/parallel.hpp>

#include <algorithm>
#include <atomic>
#include <exception>
#include <vector>

#include "base/backoff.hpp"
#include "base/thread_pool.hpp"

namespace memlane::detail {
namespace {

class IndexedJob final : public Job {
 public:
  IndexedJob(std::size_t count, const std::function<void(std::size_t)>& work)
      : work_(work), failures_(count) {}

  bool help(Backoff& /*backoff*/) noexcept override {
    const std::size_t index = next_++;
    if (index >= failures_.size()) return false;
    try {
      work_(index);
    } catch (...) {
      failures_[index] = std::current_exception();
      next_ = failures_.size();
    }
    return true;
  }

  /// The helpers have left.
  void throw_first_failure() const {
    for (const std::exception_ptr& failure : failures_) {
      if (failure) std::rethrow_exception(failure);
    }
  }

 private:
  const std::function<void(std::size_t)>& work_;
  std::vector<std::exception_ptr> failures_;
  std::atomic<std::size_t> next_{0};
};

}  // namespace

void for_each_in_parallel(std::size_t count, const std::function<void(std::size_t)>& work) {
  if (count == 0) return;
  IndexedJob job(count, work);
  {
    const Crew crew(job, std::min(count, copy_threads()) - 1);
    Backoff backoff;
    while (job.help(backoff)) {
    }
  }
  job.throw_first_failure();
}

}  // namespace memlane::detail
