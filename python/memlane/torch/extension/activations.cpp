#include "activations.hpp"

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <torch/csrc/autograd/function.h>
#include <torch/library.h>

#include <algorithm>
#include <optional>
#include <span>

#include "blocks.hpp"
#include "storage_watch.hpp"

namespace memlane::torch_plugin {
namespace {

/// Several, since the latest product may lie on a short branch of the graph.
constexpr std::size_t kLatestKept = 8;

// Releases differ in how they hold a node.
template <typename Node>
std::weak_ptr<Node> weak_of(const std::shared_ptr<Node>& node) {
  return node;
}
template <typename Node>
c10::weak_intrusive_ptr<Node> weak_of(const c10::intrusive_ptr<Node>& node) {
  return c10::weak_intrusive_ptr<Node>(node);
}

/// Python's. It calls `memlane_offer` on the same thread.
using FindSaved = void (*)(int gpu, std::size_t bytes, bool is_in_backward);
FindSaved find_saved = nullptr;
/// During that call: the stream of the thread that waits for it.
constinit thread_local std::optional<framework::StreamRef> gathering;

class MovableStorage final : public framework::MovableBuffer {
 public:
  MovableStorage(Gpu& gpu, WeakStorage storage) : gpu_(gpu), storage_(std::move(storage)) {}

  [[nodiscard]] bool is_gone() const noexcept override { return storage_.expired(); }
  void move_to(const BlockInfo& block) noexcept override {
    c10::DataPtr data = Blocks::adopt(gpu_, block);
    if (const auto storage = storage_.lock()) storage->set_data_ptr_noswap(std::move(data));
  }

 private:
  Gpu& gpu_;
  WeakStorage storage_;
};

std::vector<at::Tensor> latest_nodes(std::int64_t gpu) {
  Gpu* opened = Gpu::opened(static_cast<c10::DeviceIndex>(gpu));
  return opened != nullptr && opened->activations ? opened->activations->latest_nodes()
                                                  : std::vector<at::Tensor>();
}

}  // namespace

Activations::Activations(c10::DeviceIndex gpu, framework::Allocator& allocator)
    : parking(allocator, [this](std::size_t bytes) { gather(bytes); }), gpu_(gpu) {}

void Activations::note_operand(const at::Tensor& operand) {
  // To ask a view for its node can make a new one, which changes the order of the backward pass.
  const at::TensorBase& base = operand.is_view() ? operand._base() : operand;
  if (const auto& node = base.grad_fn()) {
    const std::lock_guard guard(mutex_);
    if (latest_.size() == kLatestKept) latest_.pop_front();
    latest_.emplace_back([weak = weak_of(node)] {
      at::Tensor carrier;
      if (auto alive = weak.lock()) {
        carrier = at::detail::empty_cpu({0}, at::kFloat);
        torch::autograd::impl::set_gradient_edge(carrier, {std::move(alive), 0});
      }
      return carrier;
    });
  }
  torch::autograd::get_current_node() ? parking.note_backward() : parking.note_forward();
}

std::vector<at::Tensor> Activations::latest_nodes() {
  std::unique_lock lock(mutex_);
  const auto latest = latest_;
  lock.unlock();
  std::vector<at::Tensor> carriers;
  for (const auto& make : latest) {
    if (at::Tensor carrier = make(); carrier.defined()) carriers.push_back(std::move(carrier));
  }
  return carriers;
}

void Activations::gather(std::size_t bytes) {
  {
    const std::lock_guard guard(mutex_);
    if (latest_.empty()) return;
  }
  // In a backward pass, only the thread that runs this GPU's nodes knows that none is running.
  const auto node = torch::autograd::get_current_node();
  if (node && node->device() != c10::Device(c10::kCUDA, gpu_)) return;
  const framework::StreamRef stream = stream_ref(c10::cuda::getCurrentCUDAStream(gpu_));
  if (find_saved == nullptr || (!stream.is_lasting && stream.handle != nullptr) ||
      UnseenCode::instance().is_present()) {
    return;
  }
  call_python([gpu = gpu_, bytes, stream, is_in_backward = bool(node)] {
    gathering = stream;
    find_saved(gpu, bytes, is_in_backward);
  });
}

}  // namespace memlane::torch_plugin

namespace plugin = memlane::torch_plugin;

extern "C" const char* memlane_install_parking(plugin::FindSaved find_saved) {
  return plugin::failure_of([=] {
    // The operator stays registered for as long as its library lives.
    static auto* const library =
        new torch::Library(torch::Library::FRAGMENT, "memlane", std::nullopt, __FILE__, __LINE__);
    library->def("latest_nodes", plugin::latest_nodes);
    plugin::find_saved = find_saved;
  });
}

/// Only autograd and the caller have these tensors, and the caller calls `memlane_recall` before it
/// gives one out. Gives the size of their storage if that may be parked, which it may only if
/// nothing else knows of it.
extern "C" std::size_t memlane_offer(c10::TensorImpl* const* first, std::size_t count) noexcept
    try {
  const c10::Storage& storage = (*first)->unsafe_storage();
  const auto shares_it = [&](const c10::TensorImpl* each) {
    return each->unsafe_storage().is_alias_of(storage);
  };
  c10::StorageImpl& impl = *storage.unsafeGetStorageImpl();
  plugin::WeakStorage weak = plugin::weaken(impl);
  // All the strong references together count as one weak one. An escape has another.
  if (!std::ranges::all_of(std::span(first, count), shares_it) || storage.use_count() != count ||
      weak.weak_use_count() != 2 || impl.nbytes() < plugin::kSmallestStreamed ||
      !plugin::gathering) {
    return 0;
  }
  const c10::DataPtr& data = plugin::data_of(impl);
  plugin::Gpu& gpu = *plugin::Gpu::opened(static_cast<c10::DeviceIndex>(plugin::gathering->gpu));
  const auto block = gpu.allocator.find(data.get());
  if (data.get_deleter() != &plugin::Blocks::deallocate || !block ||
      block->stream != plugin::gathering->handle ||
      gpu.streaming->is_on_host({block->address, block->address + block->size})) {
    return 0;
  }
  gpu.activations->parking.offer(&impl, *block,
                                 std::make_unique<plugin::MovableStorage>(gpu, std::move(weak)));
  return block->requested;
} catch (const std::exception&) {
  return 0;
}

extern "C" const char* memlane_recall(c10::TensorImpl* tensor) {
  return plugin::failure_of([=] {
    const c10::Storage& storage = tensor->unsafe_storage();
    plugin::Gpu::opened(tensor->device().index())
        ->activations->parking.recall(storage.unsafeGetStorageImpl());
  });
}
