// Gives the operators that read their operands many times over a copy on the GPU of any that is on
// the host. All others read and write such a tensor where it is, at the speed of the link.
//
// The copy takes the operand's place below autograd, for one call. No tensor of the program's ever
// points at it, and these operators write only what their schemas say, so it never goes back.
//
// A copy that was fetched ahead is stale once its weight is written. So every operator that writes
// says so here, and a storage whose address has gone to other code is fetched only at its use.
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/SmallVector.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <string_view>

#include "blocks.hpp"
#include "library_blocks.hpp"
#include "storage_watch.hpp"

namespace memlane::torch_plugin {
namespace {

constexpr auto kOperators = std::to_array<std::string_view>({
    "aten::_addmm_activation",
    "aten::_grouped_mm",
    "aten::_int_mm",
    "aten::_scaled_dot_product_cudnn_attention",
    "aten::_scaled_dot_product_cudnn_attention_backward",
    "aten::_scaled_dot_product_efficient_attention",
    "aten::_scaled_dot_product_efficient_attention_backward",
    "aten::_scaled_dot_product_flash_attention",
    "aten::_scaled_dot_product_flash_attention_backward",
    "aten::_scaled_grouped_mm",
    "aten::_scaled_mm",
    "aten::_scaled_mm_v2",
    "aten::_weight_int4pack_mm",
    "aten::_weight_int8pack_mm",
    "aten::addbmm",
    "aten::addmm",
    "aten::addmm_",
    "aten::addmv",
    "aten::baddbmm",
    "aten::bmm",
    "aten::convolution",
    "aten::convolution_backward",
    "aten::mm",
    "aten::mv",
});
/// What their schemas call the operand that a layer's weight is passed as.
constexpr auto kWeightNames = std::to_array<std::string_view>({"mat2", "batch2", "mat", "weight"});

/// A view with wider gaps is read where it is.
constexpr std::size_t kMostSpannedPerByte = 4;
/// No work hides the link while a lookup reads the host, so it must read far less than a fetch.
constexpr std::int64_t kRowsPerSparseRead = 4;

framework::AddressRange range_of(c10::StorageImpl& storage) {
  const auto begin = reinterpret_cast<std::uintptr_t>(data_of(storage).get());
  return {begin, begin + storage.nbytes()};
}

/// Null unless the storage is on a GPU whose pool spills.
framework::Streaming* streaming_for(c10::StorageImpl& storage) {
  const c10::Device device = data_of(storage).device();
  Gpu* gpu = device.is_cuda() ? Gpu::opened(device.index()) : nullptr;
  return gpu != nullptr && gpu->streaming ? &*gpu->streaming : nullptr;
}

bool owns_its_block(c10::StorageImpl& storage) {
  const c10::DataPtr& data = data_of(storage);
  return data.get_deleter() == &Blocks::deallocate || is_copy_on_write(data);
}

/// The bytes from a plain tensor's first element to its last; zero for any other.
std::size_t span_of(const at::Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  if (!tensor.defined() || !tensor.is_cuda() || impl.is_python_dispatch() || tensor.is_nested() ||
      tensor.layout() != at::kStrided || tensor.is_quantized() || !tensor.has_storage() ||
      releases::has_names(impl) || tensor.nbytes() < kSmallestStreamed) {
    return 0;
  }
  std::int64_t last = 0;
  for (std::int64_t axis = 0; axis != tensor.dim(); ++axis) {
    last += (tensor.size(axis) - 1) * tensor.stride(axis);
  }
  const std::size_t bytes = static_cast<std::size_t>(last + 1) * tensor.itemsize();
  return bytes <= kMostSpannedPerByte * tensor.nbytes() ? bytes : 0;
}

/// Holds a copy of the operand for the current stream. Null if the operand itself is to be read.
std::shared_ptr<const void> fetch(const at::Tensor& operand, std::size_t bytes, bool is_weight) {
  c10::StorageImpl& storage = *operand.storage().unsafeGetStorageImpl();
  framework::Streaming* streaming = streaming_for(storage);
  const c10::DataPtr& data = data_of(storage);
  if (streaming == nullptr || !owns_its_block(storage)) return nullptr;
  const framework::AddressRange whole = range_of(storage);
  const std::uintptr_t begin =
      whole.begin + static_cast<std::size_t>(operand.storage_offset()) * operand.itemsize();
  detail::Read read{{begin, begin + bytes}};
  if (read.range.end > whole.end) return nullptr;  // A storage can be resized under its tensors.

  const bool is_on_host = streaming->is_on_host(read.range);
  const at::TensorBase& base = operand.is_view() ? operand._base() : operand;
  if (is_weight && base.is_leaf()) {
    read.watch = [&storage] { return std::make_unique<const StorageWatch>(storage); };
    read.is_trained = base.requires_grad() && c10::GradMode::is_enabled();
    read.is_watched = is_on_host && !UnseenCode::instance().is_present();
  } else if (!is_on_host) {
    return nullptr;
  }
  const framework::StreamRef stream =
      stream_ref(c10::cuda::getCurrentCUDAStream(data.device().index()));
  if (!stream.is_lasting && stream.handle != nullptr) return nullptr;
  try {
    return streaming->begin_read(read, stream.handle);
  } catch (const std::exception&) {
    return nullptr;  // If the GPU has failed, the operator says so.
  }
}

void note_activation(const at::Tensor& operand) {
  Gpu* gpu = Gpu::opened(operand.device().index());
  if (gpu != nullptr && gpu->activations) gpu->activations->note_operand(operand);
}

at::Tensor alias_at(const void* address, std::size_t bytes, const at::Tensor& like) {
  c10::Storage storage(c10::Storage::use_byte_size_t(), bytes,
                       c10::DataPtr(const_cast<void*>(address), like.device()));
  auto alias =
      at::detail::make_tensor<c10::TensorImpl>(std::move(storage), like.key_set(), like.dtype());
  alias.unsafeGetTensorImpl()->set_sizes_and_strides(like.sizes(), like.strides());
  return alias;
}

void note_escape(c10::StorageImpl& storage) {
  framework::Streaming* streaming = streaming_for(storage);
  if (streaming != nullptr && storage.nbytes() >= kSmallestStreamed && owns_its_block(storage)) {
    streaming->note_escape(range_of(storage), std::make_unique<const StorageWatch>(storage));
  }
}

/// Visits the large GPU storages in a tensor, or in lists of them.
template <typename Visit>
void for_each_storage(const c10::IValue& value, const Visit& visit) {
  if (value.isList()) {
    for (const c10::IValue& each : value.toListRef()) for_each_storage(each, visit);
  } else if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    if (!tensor.defined() || !tensor.is_cuda() || !tensor.has_storage()) return;
    const c10::Storage& storage = tensor.unsafeGetTensorImpl()->unsafe_storage();
    if (storage.device().is_cuda() && storage.nbytes() >= kSmallestStreamed) {
      visit(*storage.unsafeGetStorageImpl());
    }
  }
}

bool is_written(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

void redispatch(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  constexpr c10::DispatchKeySet kBelow(c10::DispatchKeySet::FULL_AFTER,
                                       c10::DispatchKey::BackendSelect);
  op.redispatchBoxed(keys & kBelow, stack);
}

/// The writes are reported last, since the operator may itself read what it goes on to write.
void report_writes(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                   torch::jit::Stack* stack) {
  c10::SmallVector<std::pair<framework::Streaming*, framework::AddressRange>, 2> written;
  const std::vector<c10::Argument>& arguments = op.schema().arguments();
  for (std::size_t at = 0; at != arguments.size(); ++at) {
    if (!is_written(arguments[at])) continue;
    const c10::IValue& value = (*stack)[stack->size() - arguments.size() + at];
    for_each_storage(value, [&](c10::StorageImpl& storage) {
      if (auto* owner = streaming_for(storage)) written.emplace_back(owner, range_of(storage));
    });
  }
  const auto report = c10::make_scope_exit([&] {
    for (const auto& [streaming, range] : written) streaming->note_write(range);
  });
  redispatch(op, keys, stack);
}

bool is_capturing(const Gpu& gpu) {
  cudaStream_t stream = c10::cuda::getCurrentCUDAStream(gpu.index);
  cudaStreamCaptureStatus status{};
  return stream != nullptr && cudaStreamIsCapturing(stream, &status) == cudaSuccess &&
         status != cudaStreamCaptureStatusNone;
}

/// A captured copy needs its host pages for as long as its graph lives. A pool sees to that for the
/// graphs that PyTorch captures on its GPU, but knows of no other, and a resume cannot wait.
void guard_copy(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  for (const c10::IValue& value : torch::jit::last(*stack, op.schema().arguments().size())) {
    if (!value.isTensor()) continue;
    const at::Tensor& tensor = value.toTensor();
    if (!tensor.defined() || !tensor.is_cuda() || !tensor.has_storage()) continue;
    c10::StorageImpl& storage =
        *tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
    const framework::Streaming* streaming = streaming_for(storage);
    if (streaming == nullptr || storage.nbytes() == 0) continue;
    const framework::AddressRange range = range_of(storage);
    const bool is_paused = framework::PausableSegments::is_paused(range);
    if (!is_paused && !(streaming->is_active() && streaming->is_on_host(range))) continue;
    const Gpu* capturer = Gpu::find(is_capturing);
    if (capturer == nullptr) continue;
    TORCH_CHECK(!is_paused, "memlane: a graph cannot capture a copy of paused memory");
    if (capturer->device() != storage.device() || !capturer->pools.has_routes()) {
      note_escape(storage);
    }
  }
  report_writes(op, keys, stack);
}

/// An embedding's table is read where it is.
void report_lookup(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                   torch::jit::Stack* stack) {
  const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
  const at::Tensor& table = arguments[0].toTensor();
  if (span_of(table) != 0 && table.is_leaf()) {
    c10::StorageImpl& storage = *table.storage().unsafeGetStorageImpl();
    const bool is_trained = table.requires_grad() && c10::GradMode::is_enabled();
    const bool is_sparse =
        !is_trained && arguments[1].toTensor().numel() <= table.size(0) / kRowsPerSparseRead;
    if (auto* streaming = owns_its_block(storage) ? streaming_for(storage) : nullptr) {
      streaming->note_lookup(range_of(storage), is_sparse,
                             [&] { return std::make_unique<const StorageWatch>(storage); });
    }
  }
  redispatch(op, keys, stack);
}

/// A collective's backend may use its operands later, on a thread that the network wakes.
void report_escapes(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                    torch::jit::Stack* stack) {
  for (const c10::IValue& value : torch::jit::last(*stack, op.schema().arguments().size())) {
    for_each_storage(value, note_escape);
  }
  redispatch(op, keys, stack);
}

/// Every matrix product goes through cuBLAS's workspace, and takes half as long again if that is on
/// the host. The product that makes one does not say so, so this follows each.
void keep_workspaces_resident() {
  static constinit std::atomic<std::uintptr_t> known_sum{0};
  std::uintptr_t sum = 0;
  for_each_workspace([&](std::uintptr_t address) { sum += address; });
  if (sum == known_sum) return;

  static constinit std::mutex mutex;
  const std::lock_guard guard(mutex);
  std::set<std::uintptr_t> workspaces;
  for_each_workspace([&](std::uintptr_t address) { workspaces.insert(address); });
  Gpu::for_each_opened([&](Gpu& gpu) {
    if (gpu.streaming) gpu.streaming->keep_resident(workspaces);
  });
  known_sum = sum;
}

class StreamingKernel final : public c10::OperatorKernel {
 public:
  explicit StreamingKernel(const c10::FunctionSchema& schema) {
    const std::vector<c10::Argument>& arguments = schema.arguments();
    for (std::size_t at = 0; at != arguments.size(); ++at) {
      const c10::Argument& argument = arguments[at];
      if (argument.alias_info() != nullptr ||
          argument.type()->kind() != c10::TypeKind::TensorType) {
        continue;
      }
      operands_.push_back(
          {arguments.size() - at, std::ranges::count(kWeightNames, argument.name()) != 0});
    }
    // A weight gets its room first.
    std::ranges::stable_partition(operands_, &Operand::is_weight);
  }

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
    c10::SmallVector<std::shared_ptr<const void>, 2> copies;
    c10::SmallVector<c10::IValue, 2> replaced;  // No operand may be freed before its copy is made.
    for (const Operand& operand : operands_) {
      c10::IValue& value = (*stack)[stack->size() - operand.from_end];
      const std::size_t bytes = value.isTensor() ? span_of(value.toTensor()) : 0;
      if (bytes == 0) continue;
      if (!operand.is_weight) note_activation(value.toTensor());
      auto copy = fetch(value.toTensor(), bytes, operand.is_weight);
      if (!copy) continue;
      replaced.push_back(std::exchange(value, alias_at(copy.get(), bytes, value.toTensor())));
      copies.push_back(std::move(copy));
    }
    report_writes(op, keys, stack);
    if (keys.has_backend(c10::BackendComponent::CUDABit)) keep_workspaces_resident();
  }

 private:
  struct Operand {
    std::size_t from_end;  ///< Of the stack.
    bool is_weight;
  };

  std::vector<Operand> operands_;
};

std::optional<torch::CppFunction> kernel_for(const c10::OperatorHandle& op) {
  using Function = torch::CppFunction;
  const c10::FunctionSchema& schema = op.schema();
  // A composite's parts pass here in its stead, and a view's new shape changes no byte.
  const bool is_composite =
      op.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) &&
      !op.hasKernelForDispatchKey(c10::DispatchKey::CUDA);
  if (is_composite || op.hasTag(at::Tag::inplace_view) ||
      op.hasKernelForDispatchKey(c10::DispatchKey::BackendSelect)) {
    return std::nullopt;
  }
  if (std::ranges::count(kOperators, schema.name()) != 0) {
    return Function::makeFromBoxedFunctor(std::make_unique<StreamingKernel>(schema));
  }
  if (schema.name().starts_with("c10d::")) return Function::makeFromBoxedFunction<report_escapes>();
  if (schema.name() == "aten::copy_") return Function::makeFromBoxedFunction<guard_copy>();
  if (schema.name() == "aten::embedding" && schema.overload_name().empty()) {
    return Function::makeFromBoxedFunction<report_lookup>();
  }
  if (std::ranges::none_of(schema.arguments(), is_written)) return std::nullopt;
  return Function::makeFromBoxedFunction<report_writes>();
}

/// Every call passes `BackendSelect`, on any thread and in any mode, just before its backend's
/// kernel.
void register_kernels() {
  // The kernels stay registered for as long as their library lives.
  static auto* const libraries = new std::map<std::string, torch::Library>;
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::optional<c10::OperatorHandle> op = dispatcher.findSchema(name);
    std::optional<torch::CppFunction> kernel = op ? kernel_for(*op) : std::nullopt;
    if (!kernel) continue;
    const std::string space(name.getNamespace().value_or(""));
    const auto entry = libraries->try_emplace(space, torch::Library::IMPL, space,
                                              c10::DispatchKey::BackendSelect, __FILE__, __LINE__);
    entry.first->second.impl(c10::toString(name).c_str(), std::move(*kernel));
  }
}

}  // namespace
}  // namespace memlane::torch_plugin

namespace plugin = memlane::torch_plugin;

extern "C" const char* memlane_install_streaming() {
  return plugin::failure_of(plugin::register_kernels);
}

extern "C" void memlane_set_interpreter(int (*is_initialized)(), int (*has_lock)(),
                                        int (*take_lock)(), void (*release_lock)(int)) noexcept {
  plugin::interpreter = {is_initialized, has_lock, take_lock, release_lock};
}

/// Whether any GPU's pool has anything on the host.
extern "C" bool memlane_is_streaming() noexcept {
  const auto is_active = [](plugin::Gpu& gpu) {
    return gpu.streaming && gpu.streaming->is_active();
  };
  return plugin::Gpu::find(is_active) != nullptr;
}

/// These three are given a live storage. They are false if the host is out of memory.
extern "C" bool memlane_note_write(c10::StorageImpl* storage) noexcept {
  if (auto* owner = plugin::streaming_for(*storage)) owner->note_write(plugin::range_of(*storage));
  return true;
}

extern "C" bool memlane_note_escape(c10::StorageImpl* storage) noexcept try {
  plugin::note_escape(*storage);
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

extern "C" bool memlane_note_state(c10::StorageImpl* storage) noexcept try {
  auto* streaming = plugin::streaming_for(*storage);
  if (streaming != nullptr && storage->nbytes() >= plugin::kSmallestStreamed) {
    streaming->note_state(plugin::range_of(*storage),
                          std::make_unique<const plugin::StorageWatch>(*storage));
  }
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

extern "C" const char* memlane_expect_state(bool is_expected) {
  return plugin::failure_of([=] {
    plugin::Gpu::for_each_opened([=](plugin::Gpu& gpu) {
      if (gpu.streaming) gpu.streaming->expect_state(is_expected);
    });
  });
}

extern "C" const char* memlane_end_step() {
  return plugin::failure_of([] {
    plugin::Gpu::for_each_opened([](plugin::Gpu& gpu) {
      if (gpu.streaming) gpu.streaming->end_step();
    });
  });
}

extern "C" const char* memlane_trust(const char* part) {
  return plugin::failure_of([=] { plugin::UnseenCode::instance().trust(part); });
}

/// `cause` names a call that has handed out what no tensor stands for.
extern "C" const char* memlane_note_unseen(const char* cause) {
  return plugin::failure_of([=] { plugin::UnseenCode::instance().note(cause); });
}

/// A graph may write any weight, and asks no storage for its address.
extern "C" void memlane_note_replay() noexcept {
  plugin::Gpu::for_each_opened([](plugin::Gpu& gpu) {
    if (gpu.streaming) gpu.streaming->note_write({0, UINTPTR_MAX});
  });
}
