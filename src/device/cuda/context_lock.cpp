#include "device/cuda/context_lock.hpp"

#include <exception>
#include <utility>

namespace memlane::detail::cuda {
namespace {

/// The driver asks once for each block size that it tries, so it is left only one.
constexpr int kOneWarp = 32;

struct Turn {
  const FunctionRef* action = nullptr;
  std::exception_ptr failure = nullptr;
};
constinit thread_local Turn* current_turn = nullptr;  // The callback takes no argument for it.

std::size_t take_turn(int /*block_size*/) noexcept {
  Turn& turn = *current_turn;
  try {
    if (const FunctionRef* action = std::exchange(turn.action, nullptr)) (*action)();
  } catch (...) {
    turn.failure = std::current_exception();
  }
  return 0;
}

}  // namespace

bool can_lock(const Context& context) {
  return context.driver().cuOccupancyMaxPotentialBlockSize != nullptr &&
         context.kernel_module() != nullptr;
}

void run_locked(const Context& context, FunctionRef action) {
  const CurrentScope current(context);
  Turn turn{&action};
  Turn* const outer = std::exchange(current_turn, &turn);
  int blocks = 0;
  int threads = 0;
  const CUresult result = context.driver().cuOccupancyMaxPotentialBlockSize(
      &blocks, &threads, context.kernel_module()->fill, take_turn, 0, kOneWarp);
  current_turn = outer;
  if (turn.failure) std::rethrow_exception(turn.failure);
  if (turn.action == nullptr) return;
  context.check(result != CUDA_SUCCESS ? result : CUDA_ERROR_NOT_SUPPORTED,
                "cuOccupancyMaxPotentialBlockSize");
}

}  // namespace memlane::detail::cuda
