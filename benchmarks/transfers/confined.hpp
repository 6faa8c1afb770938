// Measuring in a child process that may use only two cores.
#pragma once

#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <functional>
#include <iomanip>
#include <iostream>
#include <sstream>
#include <system_error>

#include "transfers/results.hpp"

namespace memlane::bench::transfers {

inline void check_call(bool succeeded, const char* call) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), call);
}

inline cpu_set_t usable_cores() {
  cpu_set_t cores{};
  check_call(sched_getaffinity(0, sizeof(cores), &cores) == 0, "sched_getaffinity");
  return cores;
}

inline void keep_first_two_cores() {
  cpu_set_t cores = usable_cores();
  for (int core = CPU_SETSIZE - 1; CPU_COUNT(&cores) > 2; --core) CPU_CLR(core, &cores);
  check_call(sched_setaffinity(0, sizeof(cores), &cores) == 0, "sched_setaffinity");
}

/// The points and the failures, as `add_findings` reads them.
inline std::string findings_text(const Results& results) {
  std::ostringstream out;
  out.precision(17);
  for (const Point& point : results.points) {
    out << "point " << point.group << ' ' << std::quoted(point.name) << ' ' << point.bytes << '\n';
    for (const RouteTime& route : point.routes) {
      out << "route " << std::quoted(route.name) << ' ' << route.is_peer << ' ' << route.seconds
          << ' ' << route.samples << ' ' << std::quoted(route.error) << '\n';
    }
  }
  for (const std::string& failure : results.failures)
    out << "failure " << std::quoted(failure) << '\n';
  return out.str();
}

inline void add_findings(const std::string& text, Results& results) {
  std::istringstream in(text);
  for (std::string tag; in >> tag;) {
    if (tag == "point") {
      Point& point = results.points.emplace_back();
      in >> point.group >> std::quoted(point.name) >> point.bytes;
    } else if (tag == "route") {
      RouteTime& route = results.points.back().routes.emplace_back();
      in >> std::quoted(route.name) >> route.is_peer >> route.seconds >> route.samples >>
          std::quoted(route.error);
    } else {
      in >> std::quoted(results.failures.emplace_back());
    }
  }
}

/// Adds the child's points and failures to `results`, and throws if it does not end well. Call it
/// before the first use of memlane or CUDA, so that both start afresh in the child.
inline void run_on_two_cores(const std::function<void(Results&)>& body, Results& results) {
  std::array<int, 2> ends{};
  check_call(pipe(ends.data()) == 0, "pipe");
  std::cout.flush();
  const pid_t child = fork();
  check_call(child >= 0, "fork");
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    Results found;
    try {
      keep_first_two_cores();
      body(found);
    } catch (const std::exception& error) {
      found.failures.push_back(std::string("two-cores failed: ") + error.what());
    }
    std::cout.flush();
    const std::string text = findings_text(found);
    _exit(write(ends[1], text.data(), text.size()) == std::ssize(text) ? 0 : 1);
  }

  close(ends[1]);
  std::string text;
  std::array<char, 4096> block{};
  for (ssize_t got = 0; (got = read(ends[0], block.data(), block.size())) > 0;) {
    text.append(block.data(), got);
  }
  close(ends[0]);
  int status = 0;
  check_call(waitpid(child, &status, 0) == child, "waitpid");
  if (WIFSIGNALED(status)) {
    throw std::runtime_error("the process died of signal " + std::to_string(WTERMSIG(status)));
  }
  if (status != 0) throw std::runtime_error("the process did not hand over its results");
  add_findings(text, results);
}

}  // namespace memlane::bench::transfers
