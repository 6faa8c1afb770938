// memlane_transfers: times copies and fills on memlane and on its peer.
#include <filesystem>
#include <fstream>
#include <iostream>

#include "transfers/confined.hpp"
#include "transfers/groups.hpp"
#include "transfers/report.hpp"
#include "writers/machine.hpp"

namespace memlane::bench::transfers {
namespace {

enum ExitStatus { kSuccess, kCaseFailed, kBadInput };

/// Far more than the group needs, so that only a hang ends the child.
constexpr unsigned kTwoCoresTimeoutSeconds = 90;

void check_written(const std::ostream& out, const std::filesystem::path& file) {
  if (!out) throw std::system_error(errno, std::generic_category(), "--json " + file.string());
}

void run_two_cores(const Options& options, Results& results) {
  const WorkspaceOptions setup = {options.max_size, usable_cores(), false};
  const auto body = [&](Results& found) {
    alarm(kTwoCoresTimeoutSeconds * options.effort);
    Workspace space(setup);
    run_group("two-cores", options, space, found, std::cout);
  };
  try {
    run_on_two_cores(body, results);
  } catch (const std::exception& error) {
    results.failures.push_back(std::string("two-cores failed: ") + error.what());
  }
}

ExitStatus run(int count, const char* const* arguments) {
  const std::optional<Options> parsed = parse_options(count, arguments);
  if (!parsed) return kSuccess;
  const Options& options = *parsed;
  if (options.json) check_written(std::ofstream(*options.json, std::ios::app), *options.json);

  Results results;
  if (options.wants("two-cores")) run_two_cores(options, results);

  Workspace space({options.max_size, usable_cores()});
  results.machine = describe_machine(space.device());
  results.on_gpu = space.on_gpu();
  results.max_size = space.max_size();
  results.region_bytes = space.region_bytes();
  write_heading(results, std::cout);
  if (space.max_size() < options.max_size) std::cout << "Free memory allows no larger sizes.\n";

  for (const std::string_view group : kGroups) {
    if (!options.wants(group)) continue;
    if (group != "two-cores") run_group(std::string(group), options, space, results, std::cout);
    if (!options.json) continue;
    // After every group, so that a run that is cut short leaves what it has.
    std::ofstream out(*options.json);
    write_json(results, out);
    check_written(out.flush(), *options.json);
  }
  for (const std::string& failure : results.failures) std::cout << "FAILED " << failure << '\n';
  return results.failures.empty() ? kSuccess : kCaseFailed;
}

}  // namespace
}  // namespace memlane::bench::transfers

int main(int count, char** arguments) {
  try {
    return memlane::bench::transfers::run(count, arguments);
  } catch (const std::exception& error) {
    std::cerr << "memlane_transfers: " << error.what() << '\n';
    return memlane::bench::transfers::kBadInput;
  }
}
