// The kernels through which the pool's streaming sees PyTorch's operators.
//
// Those that read their operands many times over get a copy on the GPU of any that is on the host.
// So does a fused optimizer, a slice at a time. All others read and write such a tensor where it
// is, at the speed of the link.
//
// A copy that was fetched ahead is stale once its weight is written. So every operator that writes
// says so here, and a storage whose address has gone to other code is fetched only at its use.
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention_ops.h>
#include <ATen/ops/_scaled_dot_product_efficient_attention_ops.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_ops.h>
#include <ATen/ops/add_ops.h>
#include <ATen/ops/addmm_ops.h>
#include <ATen/ops/bmm_ops.h>
#include <ATen/ops/convolution_ops.h>
#include <ATen/ops/copy_ops.h>
#include <ATen/ops/div_ops.h>
#include <ATen/ops/fill_ops.h>
#include <ATen/ops/index_copy_ops.h>
#include <ATen/ops/index_put_ops.h>
#include <ATen/ops/masked_fill_ops.h>
#include <ATen/ops/mm_ops.h>
#include <ATen/ops/mul_ops.h>
#include <ATen/ops/relu_ops.h>
#include <ATen/ops/sub_ops.h>
#include <ATen/ops/zero_ops.h>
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
#include <tuple>
#include <utility>

#include "fused_step.hpp"
#include "library_blocks.hpp"
#include "operand_copies.hpp"
#include "streamed_storages.hpp"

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
constexpr auto kFusedSteps = std::to_array<std::string_view>(
    {"aten::_fused_adam_", "aten::_fused_adamw_", "aten::_fused_sgd_"});
/// What their schemas call the operand that a layer's weight is passed as.
constexpr auto kWeightNames = std::to_array<std::string_view>({"mat2", "batch2", "mat", "weight"});

/// No work hides the link while a lookup reads the host, so it must read far less than a fetch.
constexpr std::int64_t kRowsPerSparseRead = 4;

constexpr c10::DispatchKeySet kKeysBelow(c10::DispatchKeySet::FULL_AFTER,
                                         c10::DispatchKey::BackendSelect);

/// Visits the large GPU storages in a tensor, or in lists of them.
template <typename Visit>
void for_each_storage(const c10::IValue& value, const Visit& visit) {
  if (value.isList()) {
    for (const c10::IValue& each : value.toListRef()) for_each_storage(each, visit);
  } else if (value.isTensor()) {
    c10::StorageImpl* storage = gpu_storage_of(value.toTensor());
    if (storage != nullptr && storage->nbytes() >= kSmallestStreamed) visit(*storage);
  }
}

void note_write(c10::StorageImpl* storage) noexcept {
  if (storage == nullptr || storage->nbytes() < kSmallestStreamed) return;
  if (auto* streaming = streaming_for(*storage)) streaming->note_write(range_of(*storage));
}

bool is_written(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

void redispatch(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  op.redispatchBoxed(keys & kKeysBelow, stack);
}

/// The writes are reported last, since the operator may itself read what it goes on to write.
template <auto Call = redispatch>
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
  Call(op, keys, stack);
}

void step_in_slices(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                    torch::jit::Stack* stack) {
  const std::size_t count = op.schema().arguments().size();
  const auto call = [&](torch::jit::Stack& batch) { redispatch(op, keys, &batch); };
  if (FusedStep(op.schema(), torch::jit::last(*stack, count)).run(call)) {
    torch::jit::drop(*stack, count);
  } else {
    redispatch(op, keys, stack);
  }
}

bool is_capturing(const Gpu& gpu) {
  cudaStream_t stream = c10::cuda::getCurrentCUDAStream(gpu.index);
  cudaStreamCaptureStatus status{};
  return stream != nullptr && cudaStreamIsCapturing(stream, &status) == cudaSuccess &&
         status != cudaStreamCaptureStatusNone;
}

/// A captured copy needs its host pages for as long as its graph lives. A pool sees to that for the
/// graphs that PyTorch captures on its GPU, but knows of no other, and a resume cannot wait.
void guard_copy(const at::Tensor& tensor) {
  c10::StorageImpl* storage = gpu_storage_of(tensor);
  const framework::Streaming* streaming = storage != nullptr ? streaming_for(*storage) : nullptr;
  if (streaming == nullptr || storage->nbytes() == 0) return;
  const framework::AddressRange range = range_of(*storage);
  const bool is_paused = framework::PausableSegments::is_paused(range);
  if (!is_paused && !(streaming->is_active() && streaming->is_on_host(range))) return;
  const Gpu* capturer = Gpu::find(is_capturing);
  if (capturer == nullptr) return;
  TORCH_CHECK(!is_paused, "memlane: a graph cannot capture a copy of paused memory");
  if (capturer->device() != storage->device() || !capturer->pools.has_routes()) {
    note_escape(*storage);
  }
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
      streaming->note_lookup(range_of(storage), is_sparse, watch_maker(storage));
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
/// the host. The product that makes one does not say so, so this follows each, but for a
/// routine one: by then, what has no role is evicted last anyway.
void keep_workspaces_resident(c10::DispatchKeySet keys) {
  if (!keys.has_backend(c10::BackendComponent::CUDABit)) return;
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

/// A tensor that an operator only reads.
struct Operand {
  std::size_t position;  ///< Among its arguments.
  bool is_weight;
};

std::vector<Operand> operands_of(const c10::FunctionSchema& schema) {
  std::vector<Operand> operands;
  for (std::size_t at = 0; at != schema.arguments().size(); ++at) {
    const c10::Argument& argument = schema.arguments()[at];
    if (argument.alias_info() == nullptr && argument.type()->kind() == c10::TypeKind::TensorType) {
      operands.push_back({at, std::ranges::count(kWeightNames, argument.name()) != 0});
    }
  }
  // A weight gets its room first.
  std::ranges::stable_partition(operands, &Operand::is_weight);
  return operands;
}

class BoxedProduct final : public c10::OperatorKernel {
 public:
  explicit BoxedProduct(const c10::FunctionSchema& schema) : operands_(operands_of(schema)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
    c10::SmallVector<c10::IValue, 2> replaced;
    OperandCopies copies;
    for (const Operand& operand : operands_) {
      c10::IValue& value =
          torch::jit::peek(*stack, operand.position, op.schema().arguments().size());
      if (!value.isTensor()) continue;
      at::Tensor copy = copies.stand_in(value.toTensor(), operand.is_weight);
      if (copy.defined()) replaced.push_back(std::exchange(value, std::move(copy)));
    }
    report_writes(op, keys, stack);
    if (!copies.is_routine()) keep_workspaces_resident(keys);
  }

 private:
  std::vector<Operand> operands_;
};

// Boxing a call takes a good part of what launching its kernel does, which shows in a job that is
// bound by the host. So the commonest operators have kernels of their own types.

/// For an operator that writes none of its arguments.
template <typename Op, typename Signature = typename Op::schema>
class Product;
template <typename Op, typename Result, typename... Arguments>
class Product<Op, Result(Arguments...)> {
 public:
  explicit Product(const c10::FunctionSchema& schema) : operands_(operands_of(schema)) {}

  Result operator()(c10::DispatchKeySet keys, Arguments... arguments) const {
    const std::array<const at::Tensor*, sizeof...(Arguments)> tensors{as_tensor(arguments)...};
    OperandCopies copies;
    std::array<at::Tensor, sizeof...(Arguments)> stand_ins;
    for (const auto& [position, is_weight] : operands_) {
      stand_ins[position] = copies.stand_in(*tensors[position], is_weight);
    }
    const auto call = [&](const auto&... each) {
      return Op::redispatch(keys & kKeysBelow, choose(arguments, each)...);
    };
    Result result = std::apply(call, stand_ins);
    if (!copies.is_routine()) keep_workspaces_resident(keys);
    return result;
  }

 private:
  static const at::Tensor* as_tensor(const at::Tensor& argument) { return &argument; }
  static const at::Tensor* as_tensor(const auto& /*argument*/) { return nullptr; }
  static const at::Tensor& choose(const at::Tensor& argument, const at::Tensor& stand_in) {
    // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): neither is a temporary.
    return stand_in.defined() ? stand_in : argument;
  }
  static const auto& choose(const auto& argument, const at::Tensor& /*stand_in*/) {
    return argument;
  }

  std::vector<Operand> operands_;
};

/// For an operator that writes only its first argument.
template <typename Op, typename Signature = typename Op::schema>
class InPlace;
template <typename Op, typename... Others>
class InPlace<Op, at::Tensor&(at::Tensor&, Others...)> {
 public:
  explicit InPlace(const c10::FunctionSchema& /*schema*/) {}

  at::Tensor& operator()(c10::DispatchKeySet keys, at::Tensor& self, Others... others) const {
    if constexpr (std::is_same_v<Op, at::_ops::copy_>) {
      guard_copy(self);
      guard_copy(std::get<0>(std::tie(others...)));
    }
    const auto report = c10::make_scope_exit([&] { note_write(gpu_storage_of(self)); });
    return Op::redispatch(keys & kKeysBelow, self, others...);
  }
};

/// None unless the schema is that of one of the `Ops`.
template <template <typename...> typename Kernel, typename Op, typename... Ops>
std::optional<torch::CppFunction> kernel_among(const c10::FunctionSchema& schema) {
  if (schema.name() == Op::name && schema.overload_name() == Op::overload_name) {
    return torch::CppFunction(Kernel<Op>(schema));
  }
  if constexpr (sizeof...(Ops) != 0) return kernel_among<Kernel, Ops...>(schema);
  return std::nullopt;
}

std::optional<torch::CppFunction> unboxed_kernel_for(const c10::FunctionSchema& schema) {
  namespace ops = at::_ops;
  auto product = kernel_among<Product, ops::mm, ops::addmm, ops::bmm, ops::convolution,
                              ops::_scaled_dot_product_cudnn_attention,
                              ops::_scaled_dot_product_efficient_attention,
                              ops::_scaled_dot_product_flash_attention>(schema);
  if (product) return product;
  return kernel_among<InPlace, ops::copy_, ops::add__Tensor, ops::sub__Tensor, ops::mul__Tensor,
                      ops::div__Tensor, ops::fill__Scalar, ops::zero_, ops::relu_,
                      ops::masked_fill__Scalar, ops::index_copy_, ops::index_put_>(schema);
}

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
  if (auto unboxed = unboxed_kernel_for(schema)) return unboxed;
  if (std::ranges::count(kOperators, schema.name()) != 0) {
    return Function::makeFromBoxedFunctor(std::make_unique<BoxedProduct>(schema));
  }
  if (schema.name().starts_with("c10d::")) return Function::makeFromBoxedFunction<report_escapes>();
  if (schema.name() == "aten::embedding" && schema.overload_name().empty()) {
    return Function::makeFromBoxedFunction<report_lookup>();
  }
  if (std::ranges::none_of(schema.arguments(), is_written)) return std::nullopt;
  if (std::ranges::count(kFusedSteps, schema.name()) != 0) {
    return Function::makeFromBoxedFunction<report_writes<step_in_slices>>();
  }
  return Function::makeFromBoxedFunction<report_writes<>>();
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
  plugin::note_write(storage);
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
    streaming->note_state(plugin::range_of(*storage), plugin::watch_maker(*storage));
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
