#include "replay/measure/verify.hpp"

#include <map>
#include <string>
#include <vector>

#include "replay/measure/replayer.hpp"
#include "replay/measure/tagger.hpp"

namespace memlane::bench {
namespace {

// The delays add up to more than the host needs to queue the steps between them, so it stays ahead.
// They go to whichever stream is in use, which lets the others overtake that one.
constexpr std::size_t kStepsPerDelay = 128;
constexpr unsigned kDelayMicroseconds = 500;
/// Asking whether a stream is busy costs an event.
constexpr std::size_t kFreesPerSample = 64;

class Verifier {
 public:
  Verifier(const AllocatorLibrary& library, const AllocatorSetup& setup, FreeOrder order,
           const Trace& trace)
      : trace_(trace),
        streams_(setup.streams),
        order_(order),
        tagger_(make_tagger(setup.device, setup.streams)),
        allocator_(library.create(setup)),
        replayer_(trace),
        live_(trace.slots) {}

  Verifier(const Verifier&) = delete;
  Verifier& operator=(const Verifier&) = delete;

  /// After a failure, queued work may still use the allocator's memory.
  ~Verifier() {
    try {
      synchronize(streams_);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the failure is on its way.
    }
  }

  void run(const Pass& pass, Progress& progress) {
    try {
      for (std::size_t at = 0; at < pass.steps.size(); ++at) {
        progress = {.verifying = true, .pass = pass.number, .step = at};
        if (at % kStepsPerDelay == 0) tagger_->delay(kDelayMicroseconds, pass.steps[at].stream);
        pass.steps[at].allocates ? allocate(pass, at) : free(pass, at);
      }
      synchronize(streams_);
      report_faults(pass);
    } catch (const ReplayFailure&) {
      throw;
    } catch (const std::exception& error) {
      throw ReplayFailure(locate(trace_, pass.number, progress.step) +
                          ", or work queued before it: " + error.what());
    }
  }

  Verification result() {
    const Usage usage = allocator_->usage();
    result_.peak_reserved = usage.peak_reserved;
    result_.page_moves = usage.page_moves.value_or(0);
    return result_;
  }

 private:
  struct Live {
    TaggedBlock block{};
    unsigned stream = 0;
  };
  struct Range {
    std::uintptr_t end = 0;
    std::size_t step = 0;
  };

  void allocate(const Pass& pass, std::size_t at) {
    const Step& step = pass.steps[at];
    replayer_.run(*allocator_, pass, at, at + 1);
    // An odd factor keeps the tags distinct, and makes neighbours differ in every byte.
    const std::uint64_t tag = ++allocations_ * 0x9E3779B97F4A7C15;
    const TaggedBlock block{static_cast<unsigned char*>(replayer_.block(step)), step.bytes,
                            tagger_->stride(), tag};
    live_[step.slot] = {block, step.stream};
    if (step.bytes == 0) return;
    claim_addresses(block, pass, at);
    tagger_->write(block, step.stream);
  }

  void free(const Pass& pass, std::size_t at) {
    const Step& step = pass.steps[at];
    const auto& [block, home] = live_[step.slot];
    const Stream& stream = streams_[step.stream];
    // A block freed on another stream than its own needs the waits that any program owes.
    const bool away = home != step.stream;
    if (away) stream.wait(streams_[home].record());
    if (step.bytes != 0) {
      if (frees_++ % kFreesPerSample == 0) {
        ++result_.frees_sampled;
        if (!stream.record().ready()) ++result_.frees_on_busy_stream;
      }
      tagger_->check(block, at, step.stream);
      result_.tags_checked += block.places();
      ranges_.erase(reinterpret_cast<std::uintptr_t>(block.data));
    }
    if (away && order_ == FreeOrder::allocating_stream) streams_[home].wait(stream.record());
    replayer_.run(*allocator_, pass, at, at + 1);
  }

  /// Finds an overlap of any size, even a small block that lies between a large one's tags.
  void claim_addresses(const TaggedBlock& block, const Pass& pass, std::size_t at) {
    const auto begin = reinterpret_cast<std::uintptr_t>(block.data);
    if (const auto after = ranges_.lower_bound(begin + block.bytes);
        after != ranges_.begin() && overlap_.empty()) {
      if (const Range& before = std::prev(after)->second; before.end > begin) {
        overlap_ = locate(trace_, pass.number, at) + ": the block overlaps the live one from " +
                   describe_step(trace_, before.step);
      }
    }
    ranges_[begin] = {begin + block.bytes, at};
  }

  void report_faults(const Pass& pass) {
    std::string faults = overlap_;
    if (const BadTags bad = tagger_->bad_tags(); bad.count != 0) {
      faults += (faults.empty() ? "" : "; ") + locate(trace_, pass.number, bad.first_step) +
                ": bad tag at byte " + std::to_string(bad.first_offset) + " of " +
                std::to_string(pass.steps[bad.first_step].bytes) + ", the first of " +
                std::to_string(bad.count);
    }
    if (!faults.empty()) throw ReplayFailure(faults);
  }

  const Trace& trace_;
  std::span<const Stream> streams_;
  FreeOrder order_;
  std::unique_ptr<Tagger> tagger_;
  std::unique_ptr<Allocator> allocator_;
  Replayer replayer_;
  std::vector<Live> live_;
  std::map<std::uintptr_t, Range> ranges_;
  std::string overlap_;
  std::uint64_t allocations_ = 0;
  std::uint64_t frees_ = 0;
  Verification result_;
};

}  // namespace

Verification verify_replay(const AllocatorLibrary& library, const AllocatorSetup& setup,
                           FreeOrder order, Passes& passes, Progress& progress) {
  Verifier verifier(library, setup, order, passes.trace());
  for (unsigned number = 0; number < passes.count(); ++number) {
    verifier.run(passes.prepare(number), progress);
  }
  progress = {};
  return verifier.result();
}

}  // namespace memlane::bench
