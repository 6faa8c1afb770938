#include "kit/process.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <system_error>
#include <thread>

#include "kit/gpu.hpp"
#include "kit/rig.hpp"
#include "kit/sanitizers.hpp"

namespace memlane::testing {
namespace {

/// A child that hangs is ended by an alarm, which its parent sees as a signal.
constexpr unsigned kChildSeconds = 60;

std::map<std::string_view, Program::Main>& programs() {
  static std::map<std::string_view, Program::Main> all;
  return all;
}

void check(bool succeeded, const char* call) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), call);
}

bool other_threads_sleep() {
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string stat;
    if (task.path().filename() == std::to_string(gettid()) ||
        !std::getline(std::ifstream(task.path() / "stat"), stat)) {
      continue;
    }
    if (stat.at(stat.rfind(')') + 2) != 'S') return false;
  }
  return true;
}

/// The sanitizers of g++ do not hold their allocator's locks across a fork, so a child hangs if
/// another thread was starting, ending or allocating just then.
void let_other_threads_settle() {
  // Longer than a thread of the library, or of the fake, puts off work that it has.
  constexpr std::chrono::milliseconds kQuiet{5};
  std::this_thread::sleep_for(kQuiet);
  // Twice, because a thread may wake one that the first look has passed.
  for (int look = 0; look < 2; ++look) static_cast<void>(eventually(other_threads_sleep));
}

/// `child` gives the exit status.
Outcome fork_and_collect(const std::function<int()>& child) {
  std::array<int, 2> ends{};
  check(pipe2(ends.data(), O_CLOEXEC) == 0, "pipe2");
  std::fflush(nullptr);
  if (kUnderAsan || kUnderTsan) let_other_threads_settle();
  const pid_t pid = fork();
  check(pid >= 0, "fork");
  if (pid == 0) {
    dup2(ends[1], STDOUT_FILENO);
    dup2(ends[1], STDERR_FILENO);
    alarm(kChildSeconds);
    _exit(child());
  }
  close(ends[1]);
  Outcome outcome;
  std::array<char, 4096> buffer{};
  for (ssize_t count = 0; (count = read(ends[0], buffer.data(), buffer.size())) > 0;) {
    outcome.output.append(buffer.data(), static_cast<std::size_t>(count));
  }
  close(ends[0]);
  int status = 0;
  check(waitpid(pid, &status, 0) == pid, "waitpid");
  outcome.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  return outcome;
}

void assign(const char* name, const char* value) {
  if (value != nullptr) {
    setenv(name, value, 1);
  } else {
    unsetenv(name);
  }
}

}  // namespace

::testing::AssertionResult is_clean(const Outcome& outcome) {
  if (outcome.status == 0 && outcome.output.empty()) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "status " << outcome.status << ", and this output:\n"
                                       << outcome.output;
}

Program::Program(const char* name, Main main) : name_(name) { programs().emplace(name, main); }

Outcome Program::run() const {
  const std::string program = std::string("--program=") + name_;
  const char* driver = on_fake_driver() ? "--driver=fake" : "--driver=real";
  return fork_and_collect([&] {
    execl("/proc/self/exe", "memlane_tests", driver, program.c_str(), nullptr);
    return 127;
  });
}

int Program::enter(std::string_view name) {
  // Registered first, so it runs after the program's statics are destroyed.
  std::atexit([] {
    if (!on_fake_driver()) return;
    for (const std::string& violation : gpu::settle_fake_driver()) std::puts(violation.c_str());
  });
  return programs().at(name)();
}

Outcome run_forked(const std::function<void()>& body) {
  return fork_and_collect([&] {
    try {
      body();
    } catch (const std::exception& error) {
      ADD_FAILURE() << "the child threw: " << error.what();
    }
    expect_no_violations();
    std::fflush(nullptr);
    return ::testing::Test::HasFailure() ? 1 : 0;
  });
}

ScopedVariable::ScopedVariable(const char* name, const char* value) : name_(name) {
  if (const char* previous = std::getenv(name)) previous_ = previous;
  assign(name, value);
}

ScopedVariable::~ScopedVariable() { assign(name_, previous_ ? previous_->c_str() : nullptr); }

}  // namespace memlane::testing
