import ctypes
import sys
import threading
from ctypes import c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p

import cuda_driver
import numpy as np
import pytest
from samples import MIB, buffer_of, eventually, noise, tensor_of, values_of

import memlane

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
READ_ONLY, IS_COPIED = 1, 2
VERSIONED = b"dltensor_versioned"
USED = b"used_dltensor_versioned"
ROUNDS = 10_000

Deleter = ctypes.CFUNCTYPE(None, c_void_p)


class Managed(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("context", c_void_p),
        ("deleter", Deleter),
        ("flags", c_uint64),
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_index", c_int32),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", ctypes.POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


def python_api(name, result, *parameters):
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


new_capsule = python_api("PyCapsule_New", ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)
pointer_in = python_api("PyCapsule_GetPointer", c_void_p, ctypes.py_object, ctypes.c_char_p)
rename = python_api("PyCapsule_SetName", ctypes.c_int, ctypes.py_object, ctypes.c_char_p)


def inspect(memory, **options):
    capsule = memory.__dlpack__(max_version=(1, 0), **options)
    managed = Managed.from_address(pointer_in(capsule, VERSIONED))
    managed.capsule = capsule
    return managed


class Producer:
    """Exports the bytes "cdef" from an offset and with no strides, and counts its deletions."""

    def __init__(self, **fields):
        self.deletions = 0
        self.bytes = ctypes.create_string_buffer(b"abcdef")
        self.managed = Managed(major=1, device_type=CPU, rank=1, code=1, bits=8, lanes=1)
        self.managed.data, self.managed.byte_offset = ctypes.addressof(self.bytes), 2
        self.managed.shape = (c_int64 * 1)(4)
        self.managed.deleter = Deleter(self.delete)
        for name, value in fields.items():
            setattr(self.managed, name, value)

    def delete(self, _):
        self.deletions += 1

    def __dlpack_device__(self):
        return CPU, 0

    def __dlpack__(self, **_):
        return new_capsule(ctypes.addressof(self.managed), VERSIONED, None)


class OldProducer:
    def __init__(self, array):
        self.array = array
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


@pytest.mark.parametrize("max_version", [None, (1, 0)])
def test_each_export_is_released_once(device, max_version):
    pool = memlane.Pool(device)
    kept = buffer_of(b"kept", device, pool=pool)
    for _ in range(ROUNDS):
        kept.__dlpack__(max_version=max_version)
        memlane.DeviceMemory(64, pool=pool).__dlpack__(max_version=max_version)
    assert pool.stats().live_blocks == 1
    for turn in range(ROUNDS):
        contents = turn.to_bytes(4, "little")
        capsule = buffer_of(contents, device, pool=pool).__dlpack__(max_version=max_version)
        assert bytes(memlane.from_dlpack(capsule)) == contents
    assert eventually(lambda: pool.stats().live_blocks == 1)
    assert bytes(kept) == b"kept" and pool.stats().peak_reserved_bytes <= 32 * MIB


def test_each_import_is_released_once():
    producer, array = Producer(), np.arange(4)
    references = sys.getrefcount(array)
    for turn in range(ROUNDS):
        part = memlane.from_dlpack(producer)[1:]
        assert (bytes(part), producer.deletions) == (b"def", turn)
        del part
        memlane.from_dlpack(array)
        memlane.from_dlpack(OldProducer(array))
    assert producer.deletions == ROUNDS and sys.getrefcount(array) == references


def test_the_deleter_runs_on_any_thread_without_the_gil():
    array = np.arange(4)
    references = sys.getrefcount(array)
    managed = inspect(memlane.from_dlpack(array))
    rename(managed.capsule, USED)
    thread = threading.Thread(target=managed.deleter, args=[ctypes.addressof(managed)])
    thread.start()
    thread.join()
    assert eventually(lambda: sys.getrefcount(array) == references)


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"major": 2}, BufferError),
        ({"device_type": 8}, BufferError),
        ({"rank": -1}, BufferError),
        ({"shape": None}, BufferError),
        ({"bits": 4}, BufferError),
        ({"lanes": 2}, TypeError),
        ({"code": 3}, TypeError),
        ({"shape": (c_int64 * 1)(-1)}, ValueError),
        ({"strides": (c_int64 * 1)(-1)}, ValueError),
        ({"strides": (c_int64 * 1)(2**62)}, ValueError),
        ({"data": None, "byte_offset": 0}, ValueError),
    ],
)
def test_a_tensor_that_is_refused_is_still_released(fields, error):
    producer = Producer(**fields)
    with pytest.raises(error):
        memlane.from_dlpack(producer)
    assert producer.deletions == 1


@pytest.mark.parametrize("max_version", [None, (1, 0)])
def test_a_capsule_is_consumed_once(max_version):
    capsule = buffer_of(b"once", "cpu").__dlpack__(max_version=max_version)
    tensor = memlane.from_dlpack(capsule)
    with pytest.raises(ValueError, match="consumed already"):
        memlane.from_dlpack(capsule)
    assert bytes(tensor) == b"once"


def test_read_only_goes_both_ways():
    tensor = memlane.from_dlpack(np.frombuffer(b"fixed", "u1"))
    assert tensor.is_read_only() and inspect(tensor).flags == READ_ONLY
    with pytest.raises(ValueError, match="read-only"):
        tensor.copy_from(b"other")
    with pytest.raises(BufferError, match="read-only"):
        tensor.__dlpack__()
    assert inspect(tensor, copy=True).flags == IS_COPIED


def test_copy_and_device(device):
    array = np.arange(12, dtype="f4").reshape(3, 4)
    columns = tensor_of(array, device)[:, 1::2]
    shared = inspect(columns, copy=False)
    assert (shared.data, shared.flags, shared.strides[:2]) == (columns.data(), 0, [4, 2])
    copied = inspect(columns, copy=True)
    assert (copied.flags, copied.strides[:2]) == (IS_COPIED, [2, 1])
    assert np.array_equal(np.from_dlpack(columns, device="cpu"), array[:, 1::2])

    there = memlane.from_dlpack(array, device=device, copy=True)
    assert there.device() == device and there.data() != array.ctypes.data
    assert np.array_equal(values_of(there), array)
    for bad in ({"dl_device": (8, 0)}, {"dl_device": (CUDA, 9), "copy": False}):
        with pytest.raises(BufferError):
            columns.__dlpack__(**bad)
    with pytest.raises(ValueError, match="stream"):
        columns.__dlpack__(stream=0)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("kind", "places"),
    [
        (memlane.MemoryKind.device, [CUDA]),
        (memlane.MemoryKind.host, [CPU]),
        (memlane.MemoryKind.pinned, [CPU, CUDA, CUDA_HOST]),
        (memlane.MemoryKind.managed, [CUDA, CPU, CUDA_MANAGED]),
    ],
)
def test_each_kind_is_shared_wherever_it_can_be_touched(gpu, kind, places):
    buffer = buffer_of(b"kind", gpu, kind=kind)
    assert buffer.__dlpack_device__() == (places[0], 0)
    for place in (CPU, CUDA, CUDA_HOST, CUDA_MANAGED):
        managed = inspect(buffer, dl_device=(place, 0))
        assert managed.device_type == place
        assert (managed.data == buffer.data()) == (place in places)
        assert bytes(memlane.from_dlpack(managed.capsule)) == b"kind"


@pytest.mark.gpu
@pytest.mark.parametrize("from_host", [False, True])
def test_the_consumers_stream_follows_tasks_on_any_stream(gpu, from_host):
    contents = noise(MIB)
    source = contents if from_host else buffer_of(contents, gpu)
    buffer = buffer_of(bytes(MIB), gpu, stream=memlane.Stream(gpu))
    result = buffer.copy()
    for late in (buffer.stream(), memlane.Stream(gpu)):
        buffer.fill(0)
        cuda_driver.delay(late.native())
        buffer.copy_from_async(source, stream=late)
        with cuda_driver.bare_stream() as consumer:
            capsule = buffer.__dlpack__(stream=consumer)
            cuda_driver.copy(result.data(), buffer.data(), MIB, consumer)
            cuda_driver.call("cuStreamSynchronize", c_void_p(consumer))
        del capsule
        assert bytes(result) == contents


@pytest.mark.gpu
@pytest.mark.parametrize("consumer_is", ["default", "known", "destroyed"])
def test_the_free_follows_the_consumers_stream(gpu, consumer_is):
    pool, stream, known = memlane.Pool(gpu), memlane.Stream(gpu), memlane.Stream(gpu)
    contents = noise(MIB)
    buffer = buffer_of(contents, gpu, pool=pool, stream=stream)
    result = buffer_of(bytes(MIB), gpu, stream=memlane.Stream(gpu))
    with cuda_driver.bare_stream() as bare:
        consumer = {"default": 1, "known": known.native(), "destroyed": bare}[consumer_is]
        capsule = buffer.__dlpack__(stream=consumer)
        cuda_driver.delay(consumer)
        cuda_driver.copy(result.data(), buffer.data(), MIB, consumer)
    del buffer, capsule
    assert consumer_is == "destroyed" or pool.stats().live_bytes == 0
    memlane.DeviceMemory(MIB, pool=pool, stream=stream).fill(0)
    assert eventually(lambda: bytes(result) == contents)
    assert eventually(lambda: pool.stats().live_bytes == 0)


@pytest.mark.gpu
def test_an_import_is_held_for_the_work_on_its_stream(gpu, stalled):
    pool, stream = memlane.Pool(gpu), memlane.Stream(gpu)
    tensor = memlane.from_dlpack(OldProducer(memlane.DeviceMemory(8, pool=pool)), stream=stream)
    assert tensor.stream() == stream
    with stalled(stream):
        del tensor
        assert pool.stats().live_bytes == 8
    assert eventually(lambda: pool.stats().live_bytes == 0)


@pytest.mark.gpu
def test_an_import_that_is_dropped_in_a_capture_outlasts_the_work_before_it(gpu):
    pool, stream = memlane.Pool(gpu), memlane.Stream(gpu)
    producer = memlane.DeviceMemory(MIB, pool=pool)
    imports = [memlane.from_dlpack(producer, stream=stream)]
    del producer
    release = cuda_driver.stall(stream.native())
    handle, graph = ctypes.c_void_p(stream.native()), ctypes.c_void_p()
    try:
        cuda_driver.call("cuStreamBeginCapture_v2", handle, 0)
        imports.clear()
        live_bytes = pool.stats().live_bytes
        cuda_driver.call("cuStreamEndCapture", handle, ctypes.byref(graph))
    finally:
        release()
    cuda_driver.call("cuGraphDestroy", graph)
    assert live_bytes == MIB
    assert eventually(lambda: pool.stats().live_bytes == 0)


@pytest.mark.gpu
def test_dropping_imports_ruins_no_capture_of_another_thread(gpu):
    pool, stream = memlane.Pool(gpu), memlane.Stream(gpu)
    producer = buffer_of(b"shared", gpu, pool=pool)
    imports = [memlane.from_dlpack(producer, stream=stream) for _ in range(300)]
    dropper = threading.Thread(target=imports.clear)
    handle, graph = ctypes.c_void_p(stream.native()), ctypes.c_void_p()
    dropper.start()
    while dropper.is_alive():
        cuda_driver.call("cuStreamBeginCapture_v2", handle, 0)
        cuda_driver.call("cuStreamEndCapture", handle, ctypes.byref(graph))
        cuda_driver.call("cuGraphDestroy", graph)
    assert bytes(producer) == b"shared"
    del producer
    assert eventually(lambda: pool.stats().live_bytes == 0)
