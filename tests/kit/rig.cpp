#include "kit/rig.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <deque>
#include <mutex>
#include <thread>

#include "device/access.hpp"
#include "device/gpu.hpp"
#include "device/gpus.hpp"
#include "kit/faults.hpp"
#include "kit/gpu.hpp"

namespace memlane::testing {
namespace {

/// How long a wait may last before it counts as a hang. A busy machine under a sanitizer is slow.
constexpr std::chrono::seconds kPatience{15};
constexpr std::chrono::microseconds kPollInterval{200};
/// `holds` reads this much at a time.
constexpr std::size_t kReadStep = 4 * kMiB;

bool fake_driver_in_use = false;

bool is_gpu(const Device& device) { return device.type() == DeviceType::cuda; }

bool is_set(std::uint32_t& flag) { return std::atomic_ref(flag).load() != 0; }

void set(std::uint32_t& flag) { std::atomic_ref(flag).store(1); }

bool all_are(const void* pointer, std::uint8_t value, std::size_t bytes) {
  const auto* data = static_cast<const std::uint8_t*>(pointer);
  return bytes == 0 || (data[0] == value && std::memcmp(data, data + 1, bytes - 1) == 0);
}

/// A word that work on the device can read and set.
std::shared_ptr<std::uint32_t> new_flag(const Device& device) {
  if (!is_gpu(device)) return std::make_shared<std::uint32_t>(0);
  return {std::shared_ptr<void>(), gpu::new_flag(device)};
}

}  // namespace

bool on_fake_driver() { return fake_driver_in_use; }

void use_fake_driver() { fake_driver_in_use = gpu::install_fake_driver(); }

int gpu_count() { return detail::count_gpus().count; }

void expect_no_violations() {
  if (!on_fake_driver()) return;
  for (const std::string& violation : gpu::settle_fake_driver()) {
    ADD_FAILURE() << "the fake driver saw: " << violation;
  }
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(kPollInterval);
  }
  return true;
}

std::ostream& operator<<(std::ostream& out, const Target& target) {
  return out << target.type << '_' << target.kind;
}

void FakeDriverTest::SetUp() {
  if (!on_fake_driver()) GTEST_SKIP() << "needs the fake driver";
}

void BackendTest::SetUp() {
  if (on_gpu() && gpu_count() == 0) GTEST_SKIP() << detail::count_gpus().obstacle;
}

Device BackendTest::device() { return on_gpu() ? Device::cuda(0) : Device::cpu(); }

std::vector<Target> every_backend() {
  return {{DeviceType::cpu, MemoryKind::device}, {DeviceType::cuda, MemoryKind::device}};
}

std::vector<Target> every_kind() {
  std::vector<Target> targets;
  for (const DeviceType type : {DeviceType::cpu, DeviceType::cuda}) {
    for (const MemoryKind kind :
         {MemoryKind::device, MemoryKind::host, MemoryKind::pinned, MemoryKind::managed}) {
      targets.push_back({type, kind});
    }
  }
  return targets;
}

std::vector<Target> gpu_only() { return {{DeviceType::cuda, MemoryKind::device}}; }

std::string target_name(const ::testing::TestParamInfo<Target>& info) {
  return ::testing::PrintToString(info.param);
}

struct Stall::State {
  std::shared_ptr<std::uint32_t> over;
};

Stall::Stall(const Stream& stream) {
  const Spared spared;
  state_ = std::make_shared<State>(State{new_flag(stream.device())});
  if (is_gpu(stream.device())) {
    gpu::queue_stall(stream, state_->over.get(), kPatience);
    return;
  }
  stream.enqueue([over = state_->over] {
    if (!eventually([&] { return is_set(*over); })) set(*over);
  });
}

Stall::~Stall() { release(); }

void Stall::release() { set(*state_->over); }

bool Stall::is_holding() const { return !is_set(*state_->over); }

ForeignStream::ForeignStream(const Device& device, bool blocking) {
  const Spared spared;
  if (is_gpu(device)) {
    handle_ = gpu::create_stream(device, blocking);
    // Or an earlier test's captures would keep other threads off this handle for a second.
    detail::Access::backend(device).note_new(handle_.get());
    return;
  }
  detail::Backend& backend = detail::Access::backend(device);
  handle_ = {backend.create_stream(),
             [&backend](NativeStream dying) { backend.destroy_stream(dying); }};
}

void queue_fill(const Stream& stream, void* pointer, std::uint8_t value, std::size_t bytes) {
  const Spared spared;
  if (bytes == 0) return;
  detail::Backend& backend = detail::Access::backend(stream.device());
  if (detail::Gpu* gpu = detail::Gpu::of(backend)) {
    return gpu->fill(pointer, std::byte{value}, bytes, stream.native());
  }
  backend.enqueue(stream.native(), [=] { std::memset(pointer, value, bytes); });
}

std::vector<std::uint8_t> read_back(const Stream& stream, const void* pointer, std::size_t bytes) {
  const Spared spared;
  std::vector<std::uint8_t> data(bytes);
  detail::Gpu* gpu = detail::Gpu::of(detail::Access::backend(stream.device()));
  if (gpu != nullptr && bytes > 0) gpu->copy({data.data()}, {pointer}, bytes, stream.native());
  stream.synchronize();
  if (gpu == nullptr && bytes > 0) std::memcpy(data.data(), pointer, bytes);
  return data;
}

::testing::AssertionResult holds(const Stream& stream, const void* pointer, std::uint8_t value,
                                 std::size_t bytes) {
  const Spared spared;
  stream.synchronize();
  for (std::size_t done = 0; done < bytes; done += kReadStep) {
    const std::vector<std::uint8_t> data =
        read_back(stream, static_cast<const std::uint8_t*>(pointer) + done,
                  std::min(kReadStep, bytes - done));
    if (all_are(data.data(), value, data.size())) continue;
    const auto odd = std::ranges::find_if(data, [&](std::uint8_t byte) { return byte != value; });
    return ::testing::AssertionFailure()
           << "byte " << done + static_cast<std::size_t>(odd - data.begin()) << " of " << bytes
           << " at " << pointer << " is " << int{*odd} << ", not " << int{value};
  }
  return ::testing::AssertionSuccess();
}

struct QueuedChecks::State {
  explicit State(const Device& checked) : device(checked) {}

  Device device;
  std::mutex mutex;
  std::deque<std::shared_ptr<std::uint32_t>> failed;
};

QueuedChecks::QueuedChecks(const Device& device) : state_(std::make_unique<State>(device)) {}

QueuedChecks::~QueuedChecks() = default;

void QueuedChecks::queue(const Stream& stream, const void* pointer, std::uint8_t value,
                         std::size_t bytes) {
  const Spared spared;
  if (bytes == 0) return;
  const std::shared_ptr<std::uint32_t> failed = new_flag(state_->device);
  {
    const std::lock_guard guard(state_->mutex);
    state_->failed.push_back(failed);
  }
  if (is_gpu(state_->device)) return gpu::queue_check(stream, failed.get(), pointer, value, bytes);
  stream.enqueue([=] {
    if (!all_are(pointer, value, bytes)) set(*failed);
  });
}

std::size_t QueuedChecks::failures() const {
  const std::lock_guard guard(state_->mutex);
  return static_cast<std::size_t>(
      std::ranges::count_if(state_->failed, [](const auto& flag) { return is_set(*flag); }));
}

}  // namespace memlane::testing
