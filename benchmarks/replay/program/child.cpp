#include "replay/program/child.hpp"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <fstream>
#include <memory>
#include <stdexcept>
#include <string>
#include <system_error>
#include <type_traits>
#include <utility>
#include <vector>

#include "replay/measure/instructions.hpp"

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
int spawn_and_wait(std::vector<std::string> words, int input) {
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  pid_t child = 0;
  const int code = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (code != 0) fail(arguments[0], code);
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

std::string describe_job(const Job& job, const std::filesystem::path& trace) {
  if (!trace.empty()) return trace.string();
  if (job.blocks != 0) return std::to_string(job.blocks) + " live blocks";
  return job.kind == JobKind::scale ? "threads" : "random sizes";
}

/// `command` is what comes before the program's name.
void run_under(std::vector<std::string> command, const Job& job, const std::filesystem::path& trace,
               Findings& findings) {
  command.insert(command.end(), {std::filesystem::read_symlink("/proc/self/exe").string(),
                                 std::string(kChildFlag), trace.string()});
  const MemoryFile file;
  if (ftruncate(file.descriptor(), sizeof(Mailbox)) != 0) fail("ftruncate");
  const auto mailbox = map_mailbox(file.descriptor());
  *mailbox = {job, findings};
  const int status = spawn_and_wait(std::move(command), file.descriptor());
  findings = mailbox->findings;
  if (status == 0 || !findings.error.empty()) return;

  std::string where = describe_job(job, trace);
  if (const Progress& progress = findings.progress; progress.verifying) {
    const Trace events = read_trace(trace);
    where = events.name + ", pass " + std::to_string(progress.pass) + ", at or before " +
            describe_step(events, progress.step);
  }
  findings.error.assign(where + ": the process " + describe_end(status, job.settings));
}

}  // namespace

void run_in_child(const Job& job, const std::filesystem::path& trace, Findings& findings) {
  run_under({}, job, trace, findings);
}

double instructions_per_call_under_callgrind(Job job) {
  job.kind = JobKind::live_blocks_unhurried;
  const MemoryFile file;
  const std::string path =
      "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(file.descriptor());
  Findings findings;
  run_under(callgrind_command(path), job, {}, findings);
  if (!findings.error.empty()) throw std::runtime_error("under callgrind, " + findings.error.str());
  std::ifstream profile(path);
  const std::optional<std::uint64_t> total = read_callgrind_total(profile);
  if (!total || !findings.live_blocks) throw std::runtime_error("callgrind counted nothing");
  return static_cast<double>(*total) / static_cast<double>(findings.live_blocks->timed.calls);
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
  // A peer's static destructors might free the blocks that were left live, one by one.
  if (mailbox->job.blocks != 0) _exit(0);
}

}  // namespace memlane::bench
