#include "replay/measure/replayer.hpp"

#include <new>

namespace memlane::bench {

std::string locate(const Trace& trace, unsigned pass, std::size_t step) {
  return trace.name + ", pass " + std::to_string(pass) + ", " + describe_step(trace, step);
}

std::vector<Stream> make_streams(const Device& device, std::size_t count) {
  std::vector<Stream> streams;
  while (streams.size() < count) streams.emplace_back(device);
  return streams;
}

void synchronize(std::span<const Stream> streams) {
  for (const Stream& stream : streams) stream.synchronize();
}

void Replayer::run(Allocator& allocator, const Pass& pass, std::size_t begin, std::size_t end) {
  const Step* const steps = pass.steps.data();
  void** const blocks = blocks_.data();
  std::size_t at = begin;
  try {
    for (; at < end; ++at) {
      const Step& step = steps[at];
      if (step.allocates) {
        blocks[step.slot] = allocator.allocate(step.bytes, step.stream);
      } else {
        allocator.deallocate(blocks[step.slot], step.bytes, step.stream);
      }
    }
  } catch (const std::bad_alloc& error) {
    free_live_blocks(allocator, pass.steps.first(at));
    throw ReplayOutOfMemory(locate(*trace_, pass.number, at) + ": no memory for " +
                            std::to_string(steps[at].bytes) + " bytes: " + error.what());
  } catch (const std::exception& error) {
    throw ReplayFailure(locate(*trace_, pass.number, at) + ": " + error.what());
  }
}

void Replayer::free_live_blocks(Allocator& allocator, std::span<const Step> done) {
  std::vector<const Step*> latest(blocks_.size());
  for (const Step& step : done) latest[step.slot] = &step;
  for (const Step* step : latest) {
    if (step == nullptr || !step->allocates) continue;
    allocator.deallocate(block(*step), step->bytes, step->stream);
  }
}

}  // namespace memlane::bench
