#include "device/cpu/cpu_backend.hpp"

#include <fstream>
#include <mutex>
#include <stdexcept>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/message.hpp"
#include "base/spin_lock.hpp"
#include "device/cpu/host_memory.hpp"
#include "device/cpu/host_memory_info.hpp"
#include "device/cpu/memory_files.hpp"
#include "device/cpu/work_queue.hpp"

namespace memlane::detail {
namespace {

/// The CPU's streams. A handle is the address of its queue.
class Streams final : private ForkParticipant {
 public:
  static Streams& instance() {
    static constinit Immortal<Streams> streams;
    return streams.get([] { return new Streams; });
  }

  static WorkQueue& queue_of(NativeStream stream) {
    if (is_default_handle(stream)) return *instance().default_queue_;
    return *reinterpret_cast<WorkQueue*>(stream);
  }

  NativeStream create() {
    auto queue = std::make_shared<WorkQueue>();
    auto* handle = reinterpret_cast<NativeStream>(queue.get());
    const std::lock_guard guard(lock_);
    std::erase_if(closed_, [](const auto& each) { return each.expired(); });
    closed_.reserve(closed_.size() + live_.size() + 1);
    live_.emplace(handle, std::move(queue));
    return handle;
  }

  void destroy(NativeStream stream) noexcept {
    queue_of(stream).close();
    const std::lock_guard guard(lock_);
    closed_.push_back(live_.at(stream));
    live_.erase(stream);
  }

  std::vector<std::shared_ptr<WorkQueue>> all() {
    std::vector<std::shared_ptr<WorkQueue>> queues{default_queue_};
    const std::lock_guard guard(lock_);
    queues.reserve(1 + live_.size() + closed_.size());
    for (const auto& entry : live_) queues.push_back(entry.second);
    for (const auto& each : closed_) {
      if (auto queue = each.lock()) queues.push_back(std::move(queue));
    }
    return queues;
  }

  bool contains(NativeStream stream) {
    const std::lock_guard guard(lock_);
    return live_.contains(stream);
  }

 private:
  void before_fork() noexcept override { lock_.lock(); }
  void after_fork(bool /*in_child*/) noexcept override { lock_.unlock(); }

  std::shared_ptr<WorkQueue> default_queue_ = std::make_shared<WorkQueue>();
  SpinLock lock_;
  std::unordered_map<NativeStream, std::shared_ptr<WorkQueue>> live_;
  std::vector<std::weak_ptr<WorkQueue>> closed_;  // They may have work left. Has room for the live.
  ForkRegistration registration_{*this, ForkRank::stream_registry};
};

/// Recording and reading one event at the same time is the caller's race, as with any object.
class CpuEvent final : public NativeEvent {
 public:
  using NativeEvent::NativeEvent;

  void record(NativeStream stream) override {
    WorkQueue& queue = Streams::queue_of(stream);
    if (queue_.get() != &queue) queue_ = queue.shared_from_this();
    position_ = queue.position();
  }

  [[nodiscard]] bool ready() const override { return !queue_ || queue_->has_reached(position_); }

  void synchronize() const override {
    if (queue_) queue_->wait_until(position_);
  }

  [[nodiscard]] bool can_be_awaited() const noexcept override { return !WorkQueue::on_a_worker(); }

  [[nodiscard]] bool awaits_this_thread() const noexcept override {
    return queue_ && queue_->id() == WorkQueue::id_served_by_this_thread() &&
           !queue_->has_reached(position_);
  }

 private:
  std::shared_ptr<WorkQueue> queue_;
  std::uint64_t position_ = 0;
};

class CpuBackend final : public Backend {
 public:
  constexpr CpuBackend() noexcept : Backend(DeviceType::cpu, 0) {}

  [[nodiscard]] bool is_fatal(int /*code*/) const noexcept override { return false; }

  [[nodiscard]] std::string model() const override {
    std::ifstream processors("/proc/cpuinfo");
    for (std::string line; std::getline(processors, line);) {
      const std::size_t colon = line.find(": ");
      if (line.starts_with("model name") && colon != std::string::npos) {
        return line.substr(colon + 2);
      }
    }
    return "CPU";
  }

  [[nodiscard]] MemInfo mem_info() const override { return host_memory_info(); }

  MemorySource& memory(MemoryKind kind) override {
    return kind == MemoryKind::shared ? memory_files() : host_memory();
  }

  NativeStream create_stream() override { return Streams::instance().create(); }

  void destroy_stream(NativeStream stream) noexcept override {
    Streams::instance().destroy(stream);
  }

  [[nodiscard]] bool is_default(NativeStream stream) const noexcept override {
    return is_default_handle(stream);
  }

  void check_stream(NativeStream stream) const override {
    if (is_default(stream) || is_cpu_stream(stream)) return;
    throw std::invalid_argument("stream " + describe_pointer(stream) + " is not a stream of cpu");
  }

  [[nodiscard]] std::uint64_t stream_id(NativeStream stream) const override {
    check_stream(stream);
    return Streams::queue_of(stream).id();
  }

  [[nodiscard]] bool known_idle(NativeStream stream) const override {
    const WorkQueue& queue = Streams::queue_of(stream);
    return queue.has_reached(queue.position());
  }

  void synchronize(NativeStream stream) override {
    WorkQueue& queue = Streams::queue_of(stream);
    queue.wait_until(queue.position());
  }

  void drain() override { finish_cpu_streams(); }

  void enqueue(NativeStream stream, std::function<void()> work) override {
    Streams::queue_of(stream).push(std::move(work));
  }

  std::shared_ptr<NativeEvent> create_event() override { return std::make_shared<CpuEvent>(*this); }

  void wait(NativeStream stream, const NativeEvent& event) override {
    if (event.ready()) return;
    enqueue(stream, [held = event.shared_from_this()] {
      try {
        held->synchronize();
      } catch (...) {
        report_current_exception("a cpu stream could not wait for an event");
        held->drain();
      }
    });
  }

  [[nodiscard]] CaptureStatus capture_status(NativeStream /*stream*/) const override {
    return CaptureStatus::none;
  }

  [[nodiscard]] bool known_not_capturing(NativeStream /*stream*/) const noexcept override {
    return true;
  }

  [[nodiscard]] std::uint64_t capture_id(NativeStream /*stream*/) const override { no_graphs(); }

  [[nodiscard]] std::shared_ptr<GraphCapture> join_capture(NativeStream /*stream*/) override {
    no_graphs();
  }

  [[nodiscard]] CaptureVisit visit_capture(NativeStream /*stream*/) override { no_graphs(); }

 private:
  [[noreturn]] static void no_graphs() { throw std::logic_error("cpu streams cannot be captured"); }
};

}  // namespace

Backend& cpu_backend() noexcept {
  static constinit CpuBackend backend;
  return backend;
}

void finish_cpu_streams() {
  for (const auto& queue : Streams::instance().all()) queue->wait_until(queue->position());
}

bool is_cpu_stream(NativeStream stream) { return Streams::instance().contains(stream); }

}  // namespace memlane::detail
