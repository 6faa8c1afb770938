#include "kit/faults.hpp"

#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <system_error>

#include <memlane/error.hpp>

#include "kit/gpu.hpp"
#include "kit/rig.hpp"

namespace memlane::testing {
namespace {

/// Anything stronger would order the threads, and so hide their races from ThreadSanitizer.
constexpr std::memory_order kUnordered = std::memory_order_relaxed;

/// One word, so that it is read in one step.
struct alignas(4) Arming {
  Failing what = Failing::allocation;
  bool armed = false;
  bool lasting = false;
  bool on_every_thread = false;
};

std::atomic<Arming> arming;
std::atomic<std::ptrdiff_t> calls_to_spare;
std::atomic<const char*> first_struck;
std::size_t armed_k = 0;
std::terminate_handler usual_terminate = nullptr;
thread_local bool is_attempting = false;
thread_local int sparings = 0;

/// A process that ends takes GoogleTest's trace with it.
[[noreturn]] void name_fault_and_terminate() {
  const char* function = first_struck.load(kUnordered);
  std::fprintf(stderr, "while failing call %zu (%s%s):\n", armed_k,
               function != nullptr ? function : "not reached",
               arming.load(kUnordered).lasting ? ", lasting" : "");
  usual_terminate();
  std::abort();
}

void arm(const Fault& fault, std::size_t k) {
  armed_k = k;
  first_struck.store(nullptr, kUnordered);
  calls_to_spare.store(static_cast<std::ptrdiff_t>(k) - 1, kUnordered);
  usual_terminate = std::set_terminate(name_fault_and_terminate);
  is_attempting = true;
  arming.store({fault.what, true, fault.lasting, fault.on_every_thread}, std::memory_order_release);
}

std::string_view disarm() {
  arming.store({}, kUnordered);
  is_attempting = false;
  std::set_terminate(usual_terminate);
  const char* function = first_struck.load(kUnordered);
  return function != nullptr ? function : "";
}

bool reports_a_fault(const std::exception& error) {
  return dynamic_cast<const std::bad_alloc*>(&error) != nullptr ||
         dynamic_cast<const std::system_error*>(&error) != nullptr ||
         dynamic_cast<const DeviceError*>(&error) != nullptr;
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Fault& fault) {
  constexpr std::array kNames = {"allocation", "system_call", "driver_memory", "driver_call",
                                 "cleanup"};
  return out << kNames.at(static_cast<std::size_t>(fault.what)) << (fault.lasting ? "_lasting" : "")
             << (fault.on_every_thread ? "_on_every_thread" : "");
}

bool Trial::attempt(const std::function<void()>& action) {
  bool succeeded = true;
  std::string_view function;
  arm(fault_, k_);
  try {
    action();
    function = disarm();
  } catch (const std::exception& error) {
    function = disarm();
    succeeded = false;
    if (function.empty() || !reports_a_fault(error)) {
      ADD_FAILURE() << "unexpected after a failure of \"" << function << "\": " << error.what();
    }
  }
  if (!function.empty()) struck_ = function;
  if (fault_.what == Failing::cleanup && on_fake_driver()) gpu::restore_thread();
  return succeeded;
}

std::size_t sweep(Fault fault, const std::function<void(Trial&)>& round, std::size_t sparse_from) {
  if (std::getenv("MEMLANE_EVERY_FAULT") != nullptr) sparse_from = SIZE_MAX;
  for (std::size_t k = 1, rounds = 0;; k += k < sparse_from ? 1 : k, ++rounds) {
    SCOPED_TRACE(::testing::Message() << fault << " number " << k);
    Trial trial(fault, k);
    round(trial);
    expect_no_violations();
    if (trial.struck().empty()) return rounds;
    if (::testing::Test::HasFailure()) {
      ADD_FAILURE() << "the call that failed was " << trial.struck();
      return rounds + 1;
    }
  }
}

Spared::Spared() noexcept { ++sparings; }

Spared::~Spared() { --sparings; }

Exposed::Exposed() noexcept { --sparings; }

Exposed::~Exposed() { ++sparings; }

bool is_armed() noexcept { return arming.load(kUnordered).armed; }

bool must_fail(Failing what, const char* function) noexcept {
  const Arming now = arming.load(kUnordered);
  if (!now.armed || now.what != what || sparings > 0) return false;
  if (!is_attempting && !now.on_every_thread) return false;
  const std::ptrdiff_t left = calls_to_spare.fetch_sub(1, kUnordered);
  if (left == 0) first_struck.store(function, kUnordered);
  return left == 0 || (left < 0 && now.lasting);
}

std::string driver_census() { return on_fake_driver() ? gpu::fake_census() : ""; }

std::size_t driver_bytes() { return on_fake_driver() ? gpu::fake_bytes() : 0; }

}  // namespace memlane::testing
