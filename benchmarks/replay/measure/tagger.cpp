#include "replay/measure/tagger.hpp"

#include <chrono>
#include <mutex>
#include <thread>
#include <vector>

#include "replay/allocators/module.hpp"

namespace memlane::bench {
namespace {

/// Far below the pages that a pool moves. A finer one would take minutes on the longer traces.
constexpr std::size_t kHostStride = std::size_t{64} << 10;

class HostTagger final : public Tagger {
 public:
  explicit HostTagger(std::span<const Stream> streams) : streams_(streams) {}

  [[nodiscard]] std::size_t stride() const override { return kHostStride; }

  void write(const TaggedBlock& block, unsigned stream) override {
    streams_[stream].enqueue([block] {
      const std::size_t places = block.places();
      for (std::size_t place = 0; place < places; ++place) block.write(block.offset(place));
    });
  }

  void check(const TaggedBlock& block, std::size_t step, unsigned stream) override {
    streams_[stream].enqueue([block, step, findings = findings_] {
      const std::size_t places = block.places();
      for (std::size_t place = 0; place < places; ++place) {
        if (!block.is_intact(block.offset(place))) findings->add(step, block.offset(place));
      }
    });
  }

  void delay(unsigned microseconds, unsigned stream) override {
    streams_[stream].enqueue(
        [microseconds] { std::this_thread::sleep_for(std::chrono::microseconds(microseconds)); });
  }

  BadTags bad_tags() override {
    const std::lock_guard guard(findings_->mutex);
    return findings_->bad;
  }

 private:
  /// Shared with the queued checks, which may outlive the tagger.
  struct Findings {
    void add(std::size_t step, std::size_t offset) {
      const std::lock_guard guard(mutex);
      if (bad.count == 0) bad = {.count = 0, .first_step = step, .first_offset = offset};
      ++bad.count;
    }

    std::mutex mutex;
    BadTags bad{};
  };

  std::span<const Stream> streams_;
  std::shared_ptr<Findings> findings_ = std::make_shared<Findings>();
};

}  // namespace

std::unique_ptr<Tagger> make_tagger(const Device& device, std::span<const Stream> streams) {
  if (device.type() == DeviceType::cpu) return std::make_unique<HostTagger>(streams);
  std::vector<void*> handles;
  for (const Stream& stream : streams) handles.push_back(stream.native());
  const auto make = reinterpret_cast<decltype(&memlane_replay_tagger)>(
      load_from_module("tags", "memlane_replay_tagger"));
  return std::unique_ptr<Tagger>(make(device.index(), handles.data(), handles.size()));
}

}  // namespace memlane::bench
