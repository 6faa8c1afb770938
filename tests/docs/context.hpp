// What the manual's `cpp` blocks take for granted.
#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <coroutine>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <future>
#include <iostream>
#include <sstream>
#include <string>
#include <vector>

#include <memlane/memlane.hpp>

namespace manual {

/// Bytes that count up from `first`, with a period that no size or offset here is a multiple of.
inline std::vector<std::byte> counting(std::size_t size, std::size_t first = 0) {
  std::vector<std::byte> result(size);
  for (std::byte& each : result) each = static_cast<std::byte>(first++ % 251);
  return result;
}

inline std::vector<std::byte> contents(const memlane::MemoryView& view) {
  std::vector<std::byte> result(view.size_bytes());
  view.copy_to_host(result);
  return result;
}

inline std::string text_of(const std::filesystem::path& file) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  return text.str();
}

struct Coroutine {
  struct promise_type {
    std::promise<void> end;

    Coroutine get_return_object() { return {end.get_future()}; }
    std::suspend_never initial_suspend() noexcept { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() { end.set_value(); }
    void unhandled_exception() { end.set_exception(std::current_exception()); }
  };

  std::future<void> ended;
};

/// Runs a test in an empty folder, and keeps what it prints. The members have the blocks' names.
class Manual : public ::testing::Test {
 protected:
  static constexpr std::size_t kBufferBytes = 4096;

  Manual() {
    std::filesystem::create_directory(folder_);
    std::filesystem::current_path(folder_);
  }
  ~Manual() override {
    std::cout.rdbuf(terminal_);
    std::filesystem::current_path(folder_.parent_path());
    std::filesystem::remove_all(folder_);
  }

  [[nodiscard]] memlane::DeviceMemory counted(std::size_t size, std::size_t first = 0) const {
    memlane::DeviceMemory buffer(size, d);
    buffer.copy_from_host(counting(size, first));
    return buffer;
  }
  [[nodiscard]] std::string printed() const { return output_.str(); }

  const memlane::Device d = memlane::Device::best();
  const memlane::Stream s{d};
  const memlane::Stream other{d};
  memlane::DeviceMemory b = counted(kBufferBytes);
  const std::size_t offset = 64;
  const std::size_t bytes = 1024;
  std::vector<std::byte> host_bytes = counting(bytes, 7);
  void* const host = host_bytes.data();

 private:
  const std::filesystem::path folder_ =
      std::filesystem::current_path() / ("scratch_" + std::to_string(getpid()));
  std::ostringstream output_;
  std::streambuf* terminal_ = std::cout.rdbuf(output_.rdbuf());
};

}  // namespace manual
