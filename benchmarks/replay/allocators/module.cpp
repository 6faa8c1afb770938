#include "replay/allocators/module.hpp"

#include <dlfcn.h>

#include <filesystem>
#include <fstream>
#include <string>

namespace memlane::bench {

void* load_from_module(std::string_view name, const char* symbol) {
  namespace fs = std::filesystem;
  const fs::path folder = fs::read_symlink("/proc/self/exe").parent_path();
  const std::string stem = folder / ("memlane_replay_" + std::string(name));

  // The build leaves this note in place of a module that it cannot make.
  if (std::string reason; std::getline(std::ifstream(stem + ".missing"), reason)) {
    throw MissingModule("not built: " + reason);
  }
  void* module = dlopen((stem + ".so").c_str(), RTLD_NOW | RTLD_LOCAL);
  void* address = module != nullptr ? dlsym(module, symbol) : nullptr;
  if (address == nullptr) throw MissingModule(dlerror());  // NOLINT(concurrency-mt-unsafe)
  return address;
}

}  // namespace memlane::bench
