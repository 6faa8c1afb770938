// Large copies of pageable memory, most of them cancelled.
#include <chrono>
#include <cstring>
#include <thread>

#include <memlane/device_memory.hpp>

#include "soak/verdict.hpp"
#include "soak/worker.hpp"

namespace memlane::testing::soak {
namespace {

void require_prefix(const std::vector<std::uint8_t>& found, const std::uint8_t* source,
                    std::size_t done, std::uint8_t background) {
  require(std::memcmp(found.data(), source, done) == 0, "the prefix that a copy reports arrived");
  const std::uint8_t* rest = found.data() + done;
  const std::size_t length = found.size() - done;
  require(length == 0 || (*rest == background && std::memcmp(rest, rest + 1, length - 1) == 0),
          "a copy writes nothing past the prefix that it reports");
}

}  // namespace

std::size_t Worker::interrupt(const Task& copy, std::stop_source& stop) {
  const bool midway = !one_in(4);
  // With few cores, a thread that wakes gets its turn far sooner than one that yields.
  while (midway && copy.bytes_done() == 0 && !copy.ready()) {
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  const bool cancels = midway || one_in(2);
  if (cancels) stop.request_stop();
  try {
    copy.wait();
    require(copy.bytes_done() == copy.size_bytes(), "a completed copy reports every byte");
    ground_.tally.note(Deed::whole_copy);
  } catch (const Cancelled& error) {
    require(cancels, "a copy is cancelled only when asked");
    require(copy.bytes_done() == error.bytes_done(), "a task and its error report the same prefix");
    if (error.bytes_done() != 0) ground_.tally.note(Deed::cut_copy);
  }
  return copy.bytes_done();
}

void Worker::upload() {
  const SharedStream stream = any_stream();
  const std::size_t bytes = ground_.largest_copy - below(ground_.largest_copy / 2);
  DeviceMemory buffer;
  if (!fits([&] { buffer = {bytes, ground_.device, {.stream = *stream, .pool = pool_}}; })) return;
  const std::uint8_t* source = &ground_.noise[below(ground_.largest_copy)];
  const std::uint8_t background = any_value();
  delay_sometimes(*stream);
  queue_fill(*stream, buffer.data(), background, bytes);

  std::stop_source stop;
  const std::size_t done = interrupt(
      buffer.copy_from_host_async(source, 0, bytes, {.stop = stop.get_token(), .background = true}),
      stop);
  require_prefix(read_back(*stream, buffer.data(), bytes), source, done, background);
}

void Worker::download() {
  const SharedStream stream = any_stream();
  const std::size_t bytes = ground_.largest_copy - below(ground_.largest_copy / 2);
  DeviceMemory buffer;
  if (!fits([&] { buffer = {bytes, ground_.device, {.stream = *stream, .pool = pool_}}; })) return;
  const std::uint8_t* source = &ground_.noise[below(ground_.largest_copy)];
  buffer.copy_from_host(source, 0, bytes);
  const std::uint8_t background = any_value();
  std::vector<std::uint8_t> host(bytes, background);

  std::stop_source stop;
  const SharedStream carrier = any_stream();
  const Task copy = buffer.copy_to_host_async(
      host, {.stream = *carrier, .stop = stop.get_token(), .background = true});
  if (one_in(2)) buffer.reset();  // The task must keep the memory.
  require_prefix(host, source, interrupt(copy, stop), background);
}

}  // namespace memlane::testing::soak
