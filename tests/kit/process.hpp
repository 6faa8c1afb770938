// Tests that need a process of their own.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace memlane::testing {

struct Outcome {
  int status = 0;      ///< The exit status, or 128 plus the signal that ended the process.
  std::string output;  ///< Standard output and error together.
};

/// Whether the process ended with status 0, in silence.
[[nodiscard]] ::testing::AssertionResult is_clean(const Outcome& outcome);

/// A `main` of its own inside the test binary. Define it at namespace scope.
class Program {
 public:
  using Main = int (*)();

  Program(const char* name, Main main);

  /// Runs it in a new process, on this run's driver. The library is untouched when it starts.
  [[nodiscard]] Outcome run() const;

  /// For the binary's `main`.
  [[nodiscard]] static int enter(std::string_view name);

 private:
  const char* name_;
};

/// Runs `body` in a forked child. The status is 1 if it throws or an expectation in it fails.
[[nodiscard]] Outcome run_forked(const std::function<void()>& body);

/// Sets an environment variable, or unsets it for a null value, and puts the old value back.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value);
  ~ScopedVariable();
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;

 private:
  const char* name_;
  std::optional<std::string> previous_;
};

}  // namespace memlane::testing
