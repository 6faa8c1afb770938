// Lets tests that are written for every backend link. They skip the GPU before they get here.
#include "kit/gpu.hpp"

#include <stdexcept>

#include "kit/graph.hpp"

namespace memlane::testing {
namespace {

[[noreturn]] void no_gpu() { throw std::logic_error("this build of the tests has no CUDA"); }

}  // namespace

bool gpu::install_fake_driver() { return false; }
std::vector<std::string> gpu::settle_fake_driver() { return {}; }
std::string gpu::fake_census() { no_gpu(); }
std::size_t gpu::fake_bytes() { no_gpu(); }
void gpu::restore_thread() { no_gpu(); }
void gpu::prepare(const Device& /*device*/) { no_gpu(); }
std::uint32_t* gpu::new_flag(const Device& /*device*/) { no_gpu(); }

void gpu::queue_stall(const Stream& /*stream*/, std::uint32_t* /*flag*/,
                      std::chrono::nanoseconds /*time_out*/) {
  no_gpu();
}

void gpu::queue_check(const Stream& /*stream*/, std::uint32_t* /*flag*/, const void* /*pointer*/,
                      std::uint8_t /*value*/, std::size_t /*bytes*/) {
  no_gpu();
}

std::shared_ptr<CUstream_st> gpu::create_stream(const Device& /*device*/, bool /*blocking*/) {
  no_gpu();
}

struct Graph::State {};

Graph::Graph(const Stream& /*stream*/, CaptureMode /*mode*/) { no_gpu(); }
Graph::~Graph() = default;
bool Graph::end() { no_gpu(); }
void Graph::ruin() { no_gpu(); }
void Graph::launch(const Stream& /*stream*/) { no_gpu(); }
void Graph::destroy_without_waiting() { no_gpu(); }
void Graph::destroy() { no_gpu(); }

}  // namespace memlane::testing
