#include "transfers/options.hpp"

#include <iostream>

#include <CLI/CLI.hpp>

namespace memlane::bench::transfers {
namespace {

constexpr const char* kFooter = R"(Groups:
  two-cores   the sweep's pairs that use host threads, in a process confined to two cores
  sweep       sizes from 1 B up, for each pair of memory kinds
  tasks       asynchronous copies that are waited for at once
  batch       10,000 scattered copies
  fill        patterns of 4, 8 and 16 bytes
  strided     pitched 2-D copies
  idle        CPU time while idle, and a copy that must wake the workers
  pinned      getting pinned memory
  file        a cached file to the device
  cached      a cached file at an odd offset, in 15,000 ranges and for several callers; a write
  tmpfs       the same in /dev/shm
  uncached    a file that is not cached, beside the disk's own rate

MEMLANE_DEVICE chooses the device.
Exit status: 0 if every case ran, 1 if one failed, 2 for bad input.)";

}  // namespace

std::optional<Options> parse_options(int count, const char* const* arguments) {
  Options options;
  CLI::App app("Times copies and fills beside the CUDA runtime's, or the C library's.",
               "memlane_transfers");
  app.footer(kFooter);
  app.add_option("--only", options.only, "The groups to run, such as A,B (default: all)")
      ->delimiter(',')
      ->check(CLI::IsMember(std::vector<std::string>(kGroups.begin(), kGroups.end())));
  app.add_option("--max-size", options.max_size, "The largest transfer, 64K to 4G (default: 4G)")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false))
      ->check(CLI::Range(64 * kKiB, kLargestSize));
  app.add_option("--effort", options.effort, "Sample this many times as long")
      ->check(CLI::Range(1, 100));
  app.add_option("--folder", options.folder, "For the files (default: the temporary folder)")
      ->check(CLI::ExistingDirectory);
  app.add_option("--json", options.json, "Also write the results to this file");
  try {
    app.parse(count, arguments);
  } catch (const CLI::CallForHelp&) {
    std::cout << app.help();
    return std::nullopt;
  }
  return options;
}

}  // namespace memlane::bench::transfers
