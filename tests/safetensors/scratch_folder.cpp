#include "safetensors/scratch_folder.hpp"

#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <fstream>
#include <iterator>
#include <random>
#include <sstream>

namespace memlane::testing {

ScratchFolder::ScratchFolder(const std::filesystem::path& parent) {
  static int count = 0;
  path_ =
      parent / ("memlane_checkpoint_" + std::to_string(getpid()) + "_" + std::to_string(++count));
  std::filesystem::remove_all(path_);
  std::filesystem::create_directory(path_);
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path ScratchFolder::write(const std::string& name,
                                           const std::string& bytes) const {
  std::filesystem::path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << bytes;
  return file;
}

std::map<std::string, std::string> ScratchFolder::contents() const {
  std::map<std::string, std::string> all;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(path_)) {
    std::ostringstream bytes;
    entry.is_directory() ? bytes << '/' : bytes << std::ifstream(entry.path()).rdbuf();
    all[entry.path().lexically_relative(path_)] = bytes.str();
  }
  return all;
}

std::string stored(const std::string& json, const std::string& data) {
  const std::uint64_t length = json.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + json + data;
}

std::string member(const std::string& name, const std::string& dtype, const std::string& shape,
                   std::size_t begin, std::size_t end) {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":[)" + shape +
         R"(],"data_offsets":[)" + std::to_string(begin) + ',' + std::to_string(end) + "]}";
}

std::string seeded_bytes(std::size_t count, unsigned seed) {
  // A block of prime length repeats, which is quick and still shows any shift.
  std::mt19937 random(seed);
  std::string block(std::min<std::size_t>(count, 65'521), '\0');
  for (char& each : block) each = static_cast<char>(random());
  std::string bytes;
  bytes.reserve(count);
  while (bytes.size() != count) bytes.append(block, 0, count - bytes.size());
  return bytes;
}

std::string bytes_in(const MemoryView& memory) {
  std::string bytes(memory.size_bytes(), '\0');
  memory.copy_to_host(bytes);
  return bytes;
}

std::size_t count_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

}  // namespace memlane::testing
