#include "soak/holdings.hpp"

#include <sstream>

#include "fake_driver/control.hpp"
#include "kit/rig.hpp"

namespace memlane::testing::soak {
namespace {

/// A real driver keeps memory for the streams and graphs that it has served.
constexpr std::size_t kKeptByTheDriver = 256 * kMiB;
// The library keeps two rings of pinned memory, each with a stream and eight events, and up to
// eight idle streams. It also keeps a stream and an event for each capture of the most that were
// under way at once.
constexpr std::size_t kKeptRings = 2;
constexpr std::size_t kMostCaptures = 16;
constexpr std::size_t kKeptStreams = kKeptRings + 8 + kMostCaptures;
constexpr std::size_t kKeptEvents = kKeptRings * 8 + kMostCaptures;

std::function<std::string()> watch_free_memory(const Device& device) {
  return [device, before = device.mem_info().free]() -> std::string {
    const std::size_t now = device.mem_info().free;
    if (now + kKeptByTheDriver >= before) return {};
    return "the device has " + std::to_string(before - now) + " bytes less free than at the start";
  };
}

std::function<std::string()> watch_census() {
  return [before = fake::census()]() -> std::string {
    const fake::Census now = fake::census();
    const bool has_its_memory_back = now.pages == before.pages && now.mappings == before.mappings &&
                                     now.reservations == before.reservations &&
                                     now.device_bytes == before.device_bytes;
    if (has_its_memory_back && now.chunks <= before.chunks + kKeptRings &&
        now.streams <= before.streams + kKeptStreams && now.events <= before.events + kKeptEvents) {
      return {};
    }
    std::ostringstream text;
    text << "the driver had " << before << ", and now has " << now;
    return text.str();
  };
}

}  // namespace

std::function<std::string()> watch_for_leaks(const Device& device) {
  if (device.type() == DeviceType::cpu) return [] { return std::string(); };
  return on_fake_driver() ? watch_census() : watch_free_memory(device);
}

std::string take_driver_complaints() {
  std::string lines;
  if (!on_fake_driver()) return lines;
  for (const std::string& violation : fake::take_violations()) {
    lines += "the fake driver saw: " + violation + '\n';
  }
  return lines;
}

}  // namespace memlane::testing::soak
