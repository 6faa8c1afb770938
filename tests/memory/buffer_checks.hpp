// Test data for buffers, and ways to read it that do not rely on the code under test.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include <memlane/memlane.hpp>

#include "kit/rig.hpp"

namespace memlane::testing {

using Bytes = std::vector<std::uint8_t>;

inline Bytes random_bytes(std::size_t count, unsigned seed) {
  std::minstd_rand random(seed + 1);
  Bytes bytes(count);
  for (std::size_t start = 0; start < count; start += 3) {
    const auto word = random();
    for (std::size_t i = start; i < std::min(start + 3, count); ++i) {
      bytes[i] = static_cast<std::uint8_t>(word >> (8 * (i - start)));
    }
  }
  return bytes;
}

inline DeviceMemory buffer_of(const Bytes& bytes, const Device& device, BufferOptions options) {
  DeviceMemory buffer(bytes.size(), device, std::move(options));
  buffer.copy_from_host(bytes);
  return buffer;
}

/// Waits for the view's stream, then compares all its bytes.
inline ::testing::AssertionResult contains(const MemoryView& view, const Bytes& expected) {
  if (view.size_bytes() != expected.size()) {
    return ::testing::AssertionFailure() << view << " should have " << expected.size() << " bytes";
  }
  if (expected.empty()) return ::testing::AssertionSuccess();
  const Bytes actual = read_back(view.stream(), view.data(), view.size_bytes());
  if (actual == expected) return ::testing::AssertionSuccess();
  const auto [found, wanted] = std::mismatch(actual.begin(), actual.end(), expected.begin());
  return ::testing::AssertionFailure() << "byte " << found - actual.begin() << " of " << view
                                       << " is " << int{*found} << ", not " << int{*wanted};
}

/// Whether `call` throws an `Error` whose message has every one of `parts`.
template <typename Error, typename Call>
::testing::AssertionResult fails_with(Call call, std::initializer_list<std::string> parts) {
  try {
    call();
  } catch (const Error& error) {
    const std::string message = error.what();
    for (const std::string& part : parts) {
      if (message.find(part) == std::string::npos) {
        return ::testing::AssertionFailure() << '"' << message << "\" lacks \"" << part << '"';
      }
    }
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "nothing was thrown";
}

/// Queues a fill that starts late, so a call that fails to wait for `stream` gets ahead of it. A
/// call that does wait passes however the threads are scheduled.
inline void queue_late_fill(const Stream& stream, const MemoryView& view, std::uint8_t value) {
  stream.enqueue([] { std::this_thread::sleep_for(std::chrono::milliseconds(20)); });
  if (view.kind() == MemoryKind::host) {
    stream.enqueue([bytes = view.data<std::uint8_t>(), count = view.size_bytes(), value] {
      std::fill_n(bytes, count, value);
    });
  } else {
    queue_fill(stream, view.data(), value, view.size_bytes());
  }
}

/// Every kind of memory on every device; the CPU has just one.
struct Endpoint {
  Device device;
  MemoryKind kind;
};

inline std::vector<Endpoint> every_place() {
  std::vector<Endpoint> places;
  for (const Device& device : Device::all()) {
    places.push_back({device, MemoryKind::device});
    if (device.type() == DeviceType::cpu) continue;
    for (const auto kind : {MemoryKind::host, MemoryKind::pinned, MemoryKind::managed}) {
      places.push_back({device, kind});
    }
  }
  return places;
}

}  // namespace memlane::testing
