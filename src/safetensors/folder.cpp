#include "safetensors/folder.hpp"

#include <dirent.h>
#include <fnmatch.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <stdexcept>
#include <system_error>

#include <memlane/error.hpp>

#include "safetensors/wording.hpp"

namespace memlane::safetensors {
namespace {

constexpr std::string_view kTagPrefix = ".new";

std::string five_digits(std::size_t number) {
  const std::string digits = std::to_string(number);
  return std::string(5 - std::min<std::size_t>(digits.size(), 5), '0') + digits;
}

bool matches(const char* pattern, const std::string& name) noexcept {
  return fnmatch(pattern, name.c_str(), FNM_PERIOD) == 0;
}

/// Drops a number from the front, and what follows it. False if they are not there.
bool skip_number(std::string_view& text, std::string_view sequel) {
  const std::size_t digits = std::min(text.find_first_not_of("0123456789"), text.size());
  if (digits < 5 || !text.substr(digits).starts_with(sequel)) return false;
  text.remove_prefix(digits + sequel.size());
  return true;
}

}  // namespace

std::vector<std::string> list_folder(const std::filesystem::path& folder) {
  // Not `directory_iterator`, which ends the process if it runs out of memory.
  const auto close_listing = [](DIR* opened) { closedir(opened); };
  const std::unique_ptr<DIR, decltype(close_listing)> listing(opendir(folder.c_str()));
  if (!listing) throw_file_error("list", folder, errno);
  std::vector<std::string> names;
  while (const dirent* entry = readdir(listing.get())) names.emplace_back(entry->d_name);
  std::ranges::sort(names);
  return names;
}

std::filesystem::path find_checkpoint(const std::filesystem::path& path) {
  std::error_code ignored;  // Opening it will tell.
  if (!is_directory(path, ignored)) return path;
  const std::vector<std::string> names = list_folder(path);
  for (const char* pattern :
       {"model.safetensors", "model.safetensors.index.json", "diffusion_pytorch_model.safetensors",
        "diffusion_pytorch_model.safetensors.index.json", "*.safetensors.index*.json",
        "*.safetensors"}) {
    std::vector<std::string> found = names;
    std::erase_if(found, [&](const std::string& name) { return !matches(pattern, name); });
    if (found.empty()) continue;
    if (matches("*-[0-9]*-of-[0-9]*.safetensors", found[0]) &&
        !found[0].ends_with("-of-00001.safetensors")) {
      throw FileError("the folder " + show_path(path) + " holds the shard " + show_text(found[0]) +
                          ", but no index",
                      std::make_error_code(std::errc::no_such_file_or_directory));
    }
    if (found.size() == 1) return path / found[0];
    throw std::invalid_argument("the folder " + show_path(path) + " holds both " +
                                show_text(found[0]) + " and " + show_text(found[1]) +
                                "; give the path of one");
  }
  throw FileError("the folder " + show_path(path) + " holds no safetensors file or index",
                  std::make_error_code(std::errc::no_such_file_or_directory));
}

std::string shard_name(std::string_view stem, std::size_t index, std::size_t count,
                       std::string_view tag) {
  std::string name = std::string(stem) + '-' + five_digits(index + 1) + "-of-" + five_digits(count);
  if (!tag.empty()) (name += kTagPrefix) += tag;
  return name += kFileSuffix;
}

bool is_shard_name(std::string_view name, std::string_view stem) {
  if (!name.starts_with(std::string(stem) + '-')) return false;
  name.remove_prefix(stem.size() + 1);
  if (!skip_number(name, "-of-") || !skip_number(name, "")) return false;
  if (name.starts_with(kTagPrefix)) {
    name.remove_prefix(kTagPrefix.size());
    if (!skip_number(name, "")) return false;
  }
  return name == kFileSuffix;
}

}  // namespace memlane::safetensors
