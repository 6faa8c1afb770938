#include <memlane/detail/parallel.hpp>

#include <exception>
#include <vector>

#include "base/ordered_chunks.hpp"

namespace memlane::detail {

void for_each_in_parallel(std::size_t count, const std::function<void(std::size_t)>& work) {
  std::vector<std::exception_ptr> failures(count);
  const auto piece = [&](std::size_t index, std::size_t /*one*/) {
    try {
      work(index);
    } catch (...) {
      failures[index] = std::current_exception();
      throw;
    }
  };
  try {
    in_parallel(count, 1, piece);
  } catch (...) {
    // That was the first failure in time, which differs from run to run.
    for (const std::exception_ptr& failure : failures) {
      if (failure) std::rethrow_exception(failure);
    }
    throw;
  }
}

}  // namespace memlane::detail
