// Produces DLPack.
#include <climits>

#include "arguments.hpp"
#include "dlpack.hpp"
#include "element_types.hpp"
#include "exports.hpp"
#include "objects.hpp"
#include "transfer.hpp"

namespace memlane::python {
namespace {

/// What one consumer holds. Its deleter may run on any thread, and after Python has gone.
struct Export {
  ~Export() {
    try {
      if (consumer) backing->outlast(consumer);
    } catch (const std::exception&) {
      // The GPU is lost to this process, so no work of it can touch the memory.
    }
  }

  std::shared_ptr<Backing> backing;
  Stream consumer;
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;
  dlpack::DLManagedTensor legacy{};
  dlpack::DLManagedTensorVersioned versioned{};
};

/// Pinned memory passes as the CPU's, and managed memory as a GPU's: every consumer knows those.
dlpack::device usual_place(const MemoryView& memory) {
  if (!memory.is_device_accessible() || memory.kind() == MemoryKind::pinned) {
    return {dlpack::kCpu, 0};
  }
  return {dlpack::kCuda, memory.device().index()};
}

bool is_at(const MemoryView& memory, dlpack::device place) {
  const MemoryKind kind = memory.kind();
  const bool same_gpu = place.device_id == memory.device().index();
  switch (place.device_type) {
    case dlpack::kCpu: return memory.is_host_accessible();
    case dlpack::kCuda: return memory.is_device_accessible() && same_gpu;
    case dlpack::kCudaHost: return kind == MemoryKind::pinned;
    case dlpack::kCudaManaged: return kind == MemoryKind::managed && same_gpu;
    default:
      fail(PyExc_BufferError, "dl_device has type " + std::to_string(place.device_type) +
                                  ", which is neither the CPU nor CUDA");
  }
}

Array copy_at(const Array& array, dlpack::device place) {
  if (place.device_type == dlpack::kCpu) return duplicate("__dlpack__", array, Device::cpu(), {});
  BufferOptions options;
  if (place.device_type == dlpack::kCudaHost) options.kind = MemoryKind::pinned;
  if (place.device_type == dlpack::kCudaManaged) options.kind = MemoryKind::managed;
  const Device gpu = unlocked([&] { return Device::cuda(place.device_id); });
  return duplicate("__dlpack__", array, gpu, std::move(options));
}

bool has_whole_strides(const Layout& layout) {
  for (const std::size_t stride : layout.strides) {
    if (stride % layout.element_bytes != 0) return false;
  }
  return true;
}

/// Makes the consumer's stream follow the work on the memory, and the free follow the consumer's.
void order(Export& held, nb::handle stream) {
  constexpr std::uintptr_t kLegacy = 1;
  constexpr std::uintptr_t kPerThread = 2;
  Backing& backing = *held.backing;
  const Device device = backing.memory().device();
  void* handle = stream.is_none() ? reinterpret_cast<void*>(kLegacy) : to_address(stream, "stream");
  if (handle == nullptr)
    fail(PyExc_ValueError, "stream is 0, which DLPack forbids; 1 is CUDA's default");
  const Stream bare = unlocked([&] { return Stream::borrow(device, handle); });
  backing.prepare_for(bare);

  if (address_of(handle) <= kPerThread) {
    // The deleter may run on another thread; the legacy stream follows every per-thread one.
    held.consumer = device.default_stream();
  } else if (Stream own = backing.memory().stream(); own == bare) {
    held.consumer = std::move(own);
  } else if (const nb::object kept =
                 call_in("memlane._streams", "kept_alive", {stream, nb::cast(device)});
             !kept.is_none()) {
    held.consumer = nb::cast<Stream>(kept);
  } else {
    backing.outlast_all_work();
  }
}

template <typename Managed>
nb::object capsule_of(Managed& managed, std::unique_ptr<Export> held) {
  managed.manager_ctx = held.get();
  managed.deleter = [](Managed* self) { delete_unlocked(static_cast<Export*>(self->manager_ctx)); };
  PyObject* capsule = PyCapsule_New(&managed, Managed::kName, [](PyObject* self) {
    // A consumer renames the capsule, and calls the deleter itself.
    if (PyCapsule_IsValid(self, Managed::kName) == 0) return;
    auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(self, Managed::kName));
    unused->deleter(unused);
  });
  if (capsule == nullptr) throw nb::python_error();
  static_cast<void>(held.release());
  return nb::steal(capsule);
}

dlpack::dltensor describe(const Array& array, dlpack::device place, Export& held) {
  const Layout& layout = array.layout;
  held.shape.assign(layout.shape.begin(), layout.shape.end());
  for (const std::size_t stride : layout.strides) {
    held.strides.push_back(static_cast<std::int64_t>(stride / layout.element_bytes));
  }
  const Spelling& spelling = spelling_of(array.type);
  const std::size_t bits = layout.element_bytes * CHAR_BIT / spelling.dlpack_lanes;
  return {.data = array.range.size == 0 ? nullptr : array.range.view().data(),
          .device = place,
          .ndim = static_cast<std::int32_t>(layout.shape.size()),
          .dtype = {.code = spelling.dlpack_code,
                    .bits = static_cast<std::uint8_t>(bits),
                    .lanes = spelling.dlpack_lanes},
          .shape = held.shape.data(),
          .strides = held.strides.data(),
          .byte_offset = 0};
}

}  // namespace

nb::tuple dlpack_device(nb::handle self) {
  const dlpack::device place = usual_place(nb::cast<const MemoryObject&>(self).range.view());
  return nb::make_tuple(place.device_type, place.device_id);
}

nb::object export_dlpack(nb::handle self, nb::handle stream, nb::handle max_version,
                         nb::handle dl_device, nb::handle copy) {
  Array array = array_of(self);
  const std::optional<bool> wants_copy = to_optional_bool(copy, "copy");
  const bool versioned = !max_version.is_none() && to_pair(max_version, "max_version").first >= 1;
  if (!stream.is_none() && !PyLong_Check(stream.ptr())) fail_type("stream", "an integer", stream);
  const bool ordered = !stream.equal(nb::int_(-1));
  dlpack::device place = usual_place(array.range.view());
  if (!dl_device.is_none())
    std::tie(place.device_type, place.device_id) = to_pair(dl_device, "dl_device");
  const bool for_host = place.device_type == dlpack::kCpu || place.device_type == dlpack::kCudaHost;
  if (place.device_type == dlpack::kCpu && ordered && !stream.is_none()) {
    fail(PyExc_ValueError, "stream must be None for memory that is exported to the CPU");
  }

  const bool in_place = is_at(array.range.view(), place);
  const bool needs_copy = !in_place || !has_whole_strides(array.layout);
  if (needs_copy && wants_copy == false) {
    fail(PyExc_BufferError,
         array.range.describe() + " cannot be exported without a copy: " +
             (in_place ? "its strides are not whole elements" : "dl_device is another device"));
  }
  const bool copied = needs_copy || wants_copy == true;
  if (copied) array = copy_at(array, place);
  const bool read_only = array.range.is_read_only();
  if (read_only && !versioned && !array.range.backing->traits().came_unflagged) {
    fail(PyExc_BufferError,
         array.range.describe() + " is read-only, which DLPack cannot say before version 1");
  }

  auto held = std::make_unique<Export>();
  held->backing = array.range.backing;
  if (held->backing && for_host) held->backing->prepare_for_host();
  if (held->backing && !for_host && ordered) order(*held, stream);

  Export& filled = *held;
  const dlpack::dltensor tensor = describe(array, place, filled);
  if (!versioned) {
    filled.legacy.dl_tensor = tensor;
    return capsule_of(filled.legacy, std::move(held));
  }
  filled.versioned.major = dlpack::kMajor;
  filled.versioned.minor = dlpack::kMinor;
  filled.versioned.flags = (read_only ? dlpack::kReadOnly : 0) | (copied ? dlpack::kIsCopied : 0);
  filled.versioned.dl_tensor = tensor;
  return capsule_of(filled.versioned, std::move(held));
}

}  // namespace memlane::python
