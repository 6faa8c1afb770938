#include "replay/program/child.hpp"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>
#include <system_error>
#include <type_traits>

namespace memlane::bench {
namespace {

/// Lives in a memory file that is the child's standard input.
struct Mailbox {
  Job job;
  Findings findings;
};
static_assert(std::is_trivially_copyable_v<Mailbox>);

[[noreturn]] void fail(const char* call, int code = errno) {
  throw std::system_error(code, std::generic_category(), call);
}

class MemoryFile {
 public:
  MemoryFile() : descriptor_(memfd_create("memlane_replay", MFD_CLOEXEC)) {
    if (descriptor_ < 0) fail("memfd_create");
  }
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile() { close(descriptor_); }

  [[nodiscard]] int descriptor() const noexcept { return descriptor_; }

 private:
  int descriptor_;
};

struct Unmap {
  void operator()(Mailbox* mailbox) const noexcept { munmap(mailbox, sizeof(Mailbox)); }
};

std::unique_ptr<Mailbox, Unmap> map_mailbox(int descriptor) {
  void* address = mmap(nullptr, sizeof(Mailbox), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (address == MAP_FAILED) fail("mmap");
  return std::unique_ptr<Mailbox, Unmap>(static_cast<Mailbox*>(address));
}

/// Gives the status as `waitpid` does.
int spawn_and_wait(std::string trace, int input) {
  std::string program = std::filesystem::read_symlink("/proc/self/exe");
  std::string flag(kChildFlag);
  const std::array<char*, 4> arguments = {program.data(), flag.data(), trace.data(), nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  pid_t child = 0;
  const int code =
      posix_spawn(&child, program.c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (code != 0) fail("posix_spawn", code);
  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) fail("waitpid");
  }
  return status;
}

std::string describe_end(int status, const Settings& settings) {
  if (WIFEXITED(status)) return "exited with status " + std::to_string(WEXITSTATUS(status));
  if (WTERMSIG(status) == SIGALRM) {
    return "did not end within " + std::to_string(settings.timeout_seconds) + " s (see --timeout)";
  }
  return std::string("died: ") + strsignal(WTERMSIG(status));  // NOLINT(concurrency-mt-unsafe)
}

}  // namespace

void run_in_child(const Job& job, const std::filesystem::path& trace, Findings& findings) {
  const MemoryFile file;
  if (ftruncate(file.descriptor(), sizeof(Mailbox)) != 0) fail("ftruncate");
  const auto mailbox = map_mailbox(file.descriptor());
  *mailbox = {job, findings};
  const int status = spawn_and_wait(trace, file.descriptor());
  findings = mailbox->findings;
  if (status == 0 || !findings.error.empty()) return;

  std::string where = trace.empty() ? "threads" : trace.string();
  if (const Progress& progress = findings.progress; progress.verifying) {
    const Trace events = read_trace(trace);
    where = events.name + ", pass " + std::to_string(progress.pass) + ", at or before " +
            describe_step(events, progress.step);
  }
  findings.error.assign(where + ": the process " + describe_end(status, job.settings));
}

void serve_parent(const std::filesystem::path& trace) {
  struct stat input {};
  if (fstat(STDIN_FILENO, &input) != 0 || input.st_size != sizeof(Mailbox)) {
    throw std::invalid_argument(std::string(kChildFlag) + " is for the program's own use");
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const auto mailbox = map_mailbox(STDIN_FILENO);
  alarm(mailbox->job.settings.timeout_seconds);
  run_job(mailbox->job, trace, mailbox->findings);
}

}  // namespace memlane::bench
