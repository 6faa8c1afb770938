// Files and traces for the benchmark's tests.
#pragma once

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include <gtest/gtest.h>

namespace memlane::bench {

inline const std::string kHeader = "op,id,bytes,stream\n";

#define EXPECT_CONTAINS(text, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, text)

/// The message of the `Error` that `work` throws; empty if it throws nothing.
template <class Error, class Work>
std::string message_of(const Work& work) {
  try {
    static_cast<void>(work());
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

inline std::string contents_of(const std::filesystem::path& file) {
  std::ostringstream text;
  text << std::ifstream(file, std::ios::binary).rdbuf();
  return text.str();
}

/// A folder that lasts as long as this object.
class Scratch {
 public:
  Scratch() { std::filesystem::create_directories(folder_); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  [[nodiscard]] std::string path(std::string_view name) const { return folder_ / name; }

  [[nodiscard]] std::string write(std::string_view name, std::string_view bytes) const {
    std::ofstream(path(name), std::ios::binary) << bytes;
    return path(name);
  }

 private:
  std::filesystem::path folder_ =
      std::filesystem::temp_directory_path() / ("memlane_replay_test_" + std::to_string(getpid()));
};

/// Blocks of 0 B to 8 MiB on three streams; some are freed on another stream, and some never.
inline std::string generate_trace(unsigned events) {
  std::mt19937 random(7);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::ostringstream text;
  text << kHeader;
  std::vector<std::pair<unsigned, unsigned>> live;
  for (unsigned id = 0; id < events; ++id) {
    if (live.size() < 8 + random() % 24) {
      const std::size_t most = std::size_t{1} << random() % 24;
      live.emplace_back(id, random() % 3);
      text << "alloc," << id << ',' << random() % most << ',' << live.back().second << '\n';
      continue;
    }
    std::swap(live[random() % live.size()], live.back());
    const auto [freed, home] = live.back();
    text << "free," << freed << ",," << (id % 8 == 0 ? (home + 1) % 3 : home) << '\n';
    live.pop_back();
  }
  return text.str();
}

}  // namespace memlane::bench
