// Graphs, whose memory must serve no one else for as long as they can run.
#include <mutex>
#include <utility>

#include "soak/verdict.hpp"
#include "soak/worker.hpp"

namespace memlane::testing::soak {

void Worker::capture() {
  if (ground_.device.type() == DeviceType::cpu || replay_) return;
  const SharedStream stream = own_streams_.at(below(own_streams_.size()));
  const std::optional<Held> input = take_any_block();
  if (input) input->stream->synchronize();  // A graph cannot wait for work outside it.

  const std::shared_lock no_pause(ground_.captures);
  auto graph = std::make_unique<Graph>(
      *stream, one_in(2) ? CaptureMode::global : CaptureMode::thread_local_only);
  // The input is freed at once, and yet every launch must find its bytes.
  if (input) {
    check(*input, *stream);
    pool_.record_use(input->data, *stream);
    pool_.deallocate(input->data, *input->stream);
  }
  for (std::size_t count = below(3); count > 0; --count) {
    if (const std::optional<Held> scratch = try_block(stream, any_size())) release(*scratch);
  }
  std::optional<Held> result = try_block(stream, any_size());
  require(graph->end(), "the capture is valid");
  replay_ = {std::move(graph), std::move(result), {}};
  launch();
}

void Worker::launch() {
  if (!replay_) return;
  const SharedStream stream = any_stream();
  stream->wait(replay_->last_launch);
  delay_sometimes(*stream);
  std::optional<Held>& result = replay_->result;
  if (result) {
    result->stream = stream;
    queue_fill(*stream, result->data, any_value(), result->bytes);  // Only the launch can mend it.
  }
  replay_->graph->launch(*stream);
  if (result) check(*result, *stream);
  replay_->last_launch = stream->record();
  ground_.tally.note(Deed::graph_launch);
}

void Worker::destroy_graph() {
  if (!replay_) return;
  // The result outlives its graph as a plain block, or is freed while the graph can still run.
  if (const std::optional<Held>& result = replay_->result) {
    one_in(2) ? release(*result) : blocks_.push_back(*result);
  }
  replay_->graph->destroy_without_waiting();
  destroyed_graphs_.push_back(std::move(replay_->graph));
  replay_.reset();
}

}  // namespace memlane::testing::soak
