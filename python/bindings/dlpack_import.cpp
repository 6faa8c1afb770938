// Consumes DLPack.
#include <climits>

#include "arguments.hpp"
#include "dlpack.hpp"
#include "element_types.hpp"
#include "foreign.hpp"

namespace memlane::python {
namespace {

bool is_on_gpu(std::int32_t type) { return type == dlpack::kCuda || type == dlpack::kCudaManaged; }

Device device_at(dlpack::device place) {
  if (is_on_gpu(place.device_type)) return unlocked([&] { return Device::cuda(place.device_id); });
  if (place.device_type == dlpack::kCpu || place.device_type == dlpack::kCudaHost)
    return Device::cpu();
  fail(PyExc_BufferError, "DLPack's device type " + std::to_string(place.device_type) +
                              " is neither the CPU nor CUDA");
}

Layout layout_of(const dlpack::dltensor& tensor, std::size_t element_bytes) {
  if (tensor.ndim < 0 || (tensor.ndim > 0 && tensor.shape == nullptr)) {
    fail(PyExc_BufferError, "the DLPack tensor has no valid shape");
  }
  // A negative extent becomes too large, and is refused as that.
  Layout packed = Layout::packed(element_bytes, {tensor.shape, tensor.shape + tensor.ndim});
  if (tensor.strides == nullptr) return packed;
  std::vector<std::int64_t> strides(tensor.strides, tensor.strides + tensor.ndim);
  for (std::int64_t& stride : strides) {
    if (__builtin_mul_overflow(stride, element_bytes, &stride)) stride = INT64_MAX;
  }
  return Layout::strided(element_bytes, std::move(packed.shape), strides);
}

ForeignArray describe(const dlpack::dltensor& tensor, std::shared_ptr<void> owner) {
  const std::string name = "of DLPack code " + std::to_string(tensor.dtype.code) + " with " +
                           std::to_string(tensor.dtype.lanes) + " x " +
                           std::to_string(tensor.dtype.bits) + " bits";
  const std::size_t bits = std::size_t{tensor.dtype.bits} * tensor.dtype.lanes;
  if (bits == 0 || bits % CHAR_BIT != 0) {
    fail(PyExc_BufferError, "elements " + name + " are not whole bytes");
  }
  const std::size_t bytes = bits / CHAR_BIT;
  ForeignArray array{.data = reinterpret_cast<void*>(address_of(tensor.data) + tensor.byte_offset),
                     .layout = layout_of(tensor, bytes),
                     .type = type_of_dlpack(tensor.dtype.code, tensor.dtype.lanes, bytes),
                     .type_name = name,
                     .device = device_at(tensor.device),
                     .owner = std::move(owner)};
  if (tensor.device.device_type == dlpack::kCuda) array.kind = MemoryKind::device;
  if (tensor.device.device_type == dlpack::kCudaManaged) array.kind = MemoryKind::managed;
  return array;
}

/// From here on the deleter is ours to call, once, even if the tensor is then refused.
template <typename Managed>
std::shared_ptr<Managed> take(nb::handle capsule) {
  if (PyCapsule_IsValid(capsule.ptr(), Managed::kName) == 0) return nullptr;
  void* pointer = PyCapsule_GetPointer(capsule.ptr(), Managed::kName);
  PyCapsule_SetName(capsule.ptr(), Managed::kUsedName);
  return std::static_pointer_cast<Managed>(share(pointer, [](void* taken) {
    auto* managed = static_cast<Managed*>(taken);
    if (managed->deleter != nullptr) managed->deleter(managed);
  }));
}

ForeignArray consume(nb::handle capsule) {
  if (!PyCapsule_CheckExact(capsule.ptr()))
    fail_type("what __dlpack__ gives", "a capsule", capsule);
  if (const auto legacy = take<dlpack::DLManagedTensor>(capsule))
    return describe(legacy->dl_tensor, legacy);
  if (const auto versioned = take<dlpack::DLManagedTensorVersioned>(capsule)) {
    if (versioned->major != dlpack::kMajor) {
      fail(PyExc_BufferError, "the capsule is of DLPack " + std::to_string(versioned->major) +
                                  ", and memlane reads version " + std::to_string(dlpack::kMajor));
    }
    ForeignArray array = describe(versioned->dl_tensor, versioned);
    array.traits.read_only = (versioned->flags & dlpack::kReadOnly) != 0;
    return array;
  }
  const bool is_used =
      PyCapsule_IsValid(capsule.ptr(), dlpack::DLManagedTensor::kUsedName) != 0 ||
      PyCapsule_IsValid(capsule.ptr(), dlpack::DLManagedTensorVersioned::kUsedName) != 0;
  fail(PyExc_ValueError, is_used ? "the DLPack capsule has been consumed already"
                                 : "the capsule does not hold a DLPack tensor");
}

/// JAX's arrays are immutable, and it has no way to say so in the legacy protocol that it speaks.
bool is_jax_array(nb::handle object) {
  const nb::handle jax = PyDict_GetItemString(PyImport_GetModuleDict(), "jax");
  const nb::object type = jax.is_valid() ? find_attribute(jax, "Array") : nb::object();
  return type.is_valid() && nb::isinstance(object, type);
}

nb::object request(nb::handle method, const Stream& stream) {
  nb::object handle = nb::none();
  if (stream) {
    // PyTorch refuses the per-thread stream, which follows the legacy one anyway.
    const bool per_thread = stream == Stream::per_thread(stream.device());
    handle = nb::int_(per_thread ? 1 : address_of(stream.native()));
  }
  try {
    return call(method, {handle, nb::make_tuple(dlpack::kMajor, dlpack::kMinor)},
                nb::make_tuple("stream", "max_version"));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return call(method, {handle}, nb::make_tuple("stream"));
}

}  // namespace

ForeignArray read_dlpack(nb::handle object, const Purpose& purpose) {
  if (PyCapsule_CheckExact(object.ptr())) return consume(object);
  const nb::object method = find_attribute(object, "__dlpack__");
  if (!method.is_valid()) fail_type("the array", "one with __dlpack__", object);
  const auto [type, index] =
      to_pair(call(object.attr("__dlpack_device__")), "what __dlpack_device__ gives");
  const Device device = device_at({type, index});
  const Stream stream = is_on_gpu(type) ? purpose.stream_on(device) : Stream();
  ForeignArray array = consume(request(method, stream));
  if (array.device != device) {
    fail(PyExc_BufferError, "__dlpack_device__ names " + to_string(device) +
                                ", but __dlpack__ gave memory of " + to_string(array.device));
  }
  if (!array.traits.read_only && is_jax_array(object)) {
    array.traits.read_only = array.traits.came_unflagged = true;
  }
  array.stream = stream;
  array.traits.pinned = type == dlpack::kCudaHost;
  return array;
}

}  // namespace memlane::python
