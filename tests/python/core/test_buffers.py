import ctypes
import mmap
import os

import numpy as np
import pytest
from samples import MIB, buffer_of, noise

import memlane


@pytest.mark.parametrize("kind", memlane.MemoryKind)
@pytest.mark.parametrize("size", [0, 1, 4097, 2 * MIB + 3])
def test_bytes_go_there_and_back(device, kind, size):
    contents, back = noise(size), bytearray(size)
    buffer = buffer_of(contents, device, kind=kind)
    buffer.copy_to_host(back)
    assert back == contents == bytes(buffer)


def test_a_long_blocking_copy_arrives(device):
    contents = np.arange(9 * MIB, dtype=np.int64)
    buffer, back = memlane.DeviceMemory(contents.nbytes, device), np.empty_like(contents)
    buffer.copy_from_host(contents)
    buffer.copy_to_host(back)
    assert np.array_equal(back, contents)


def test_parts_and_fills(device):
    buffer = memlane.DeviceMemory(16, device)
    buffer.fill(ord("."))
    buffer.copy_from_host(b"abc", 1)
    buffer.copy_from_host(b"deXX", 4, 2)
    buffer.copy_from(buffer, 1, 2, 5)
    buffer.view(8).fill_pattern(b"xy", 1, 4)
    buffer.fill_pattern(np.uint16(0x4142), 14)
    assert bytes(buffer) == b".aabcde..xyxy.BA"
    part = bytearray(b"-----")
    buffer.copy_to_host(part, 9, 3)
    assert part == b"xyx--"


def test_copies_and_moves(device):
    pool, stream = memlane.Pool(device), memlane.Stream(device)
    first = buffer_of(b"data", device, name="a", pool=pool, stream=stream, alignment=8192)
    second = first.copy()
    assert (second.name(), second.stream(), second.data() % 8192) == ("a", stream, 0)
    assert pool.stats().live_blocks == 2
    first.fill(0)
    with pytest.raises(ValueError, match="already"):
        second.copy_to(device)
    address = second.data()
    taken = second.take().move_to(device)
    assert second.empty() and taken.data() == address
    moved = taken.move_to("cpu")
    assert taken.empty() and repr(moved) == "DeviceMemory('a', 4 bytes on cpu)"
    assert bytes(moved) == b"data"


def test_views_keep_the_memory_and_follow_the_buffer(device):
    pool, stream = memlane.Pool(device), memlane.Stream(device)
    buffer = buffer_of(b"0123456789", device, pool=pool)
    view = buffer.view(2, 6).view(1, 3)
    buffer.set_name("renamed")
    buffer.set_stream(stream)
    buffer.reset()
    assert (bytes(view), view.name(), view.stream()) == (b"345", "renamed", stream)
    assert pool.stats().live_bytes == 10
    view.reset()
    assert pool.stats().live_bytes == 0
    assert bytes(buffer) == bytes(buffer.copy()) == memoryview(buffer) == b""
    assert np.from_dlpack(buffer).shape == (0,)


def test_an_export_outlives_reset_and_take():
    pool = memlane.Pool("cpu")
    buffer = buffer_of(b"export", "cpu", pool=pool)
    exported = memoryview(buffer)
    buffer.take().reset()
    pool.trim()
    assert exported == b"export" and pool.stats().live_bytes == 6
    exported.release()
    assert pool.stats().live_bytes == 0


def test_a_view_of_a_host_array_shares_it_and_keeps_it_from_resizing():
    array = bytearray(b"abcd")
    view = memlane.MemoryView(array)
    view.fill(ord("z"), 2)
    with pytest.raises(BufferError):
        array.clear()
    view.reset()
    array.append(ord("!"))
    assert array == b"abzz!"


def test_a_host_array_is_released_when_its_copy_has_ended(device):
    buffer = buffer_of(noise(4096), device)
    for _ in range(100):
        with mmap.mmap(-1, 4096) as mapping:  # Closing it fails while it is exported.
            task = buffer.copy_to_host_async(mapping)
            task.wait()
            buffer.copy_from_host(mapping)
    assert bytes(buffer) == noise(4096)


def test_a_batch_mixes_buffers_and_host_arrays(device):
    source, target = buffer_of(b"abcdef", device), buffer_of(b"......", device)
    host = bytearray(2)
    memlane.copy_batch([(target.view(0, 2), source.view(4)), (host, source.view(0, 2))])
    memlane.copy_batch_async(zip([target.view(3)], [b"xyz"], strict=True)).wait()
    memlane.copy_batch([])
    assert (bytes(target), host) == (b"ef.xyz", b"ab")
    with pytest.raises(ValueError):
        memlane.copy_batch([(target.view(0, 2), b"no"), (target.view(2), b"short")])
    with pytest.raises(TypeError, match="pair"):
        memlane.copy_batch([target])
    assert bytes(target) == b"ef.xyz"


def test_files(device, tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9")
    buffer = buffer_of(b"0123456789", device)
    with pytest.raises(FileNotFoundError, match="caf"):
        buffer.copy_from_file(path)
    buffer.copy_to_file(path)
    buffer.copy_to_file_async(str(path), 10, 0, 2).wait()
    assert path.read_bytes() == b"012345678901"
    buffer.copy_from_file(path, 8, 1, 4)
    with pytest.raises(IndexError):
        buffer.copy_from_file(path, 8)
    with pytest.raises(ValueError, match="null"):
        buffer.copy_to_file("a\0b")
    assert bytes(buffer) == b"0890156789"


def test_a_pin_holds_its_array(device):
    array, buffer = bytearray(noise(MIB)), memlane.DeviceMemory(MIB, device)
    with memlane.ScopedPin(array, device) as pin:
        assert bool(pin) == (device.type() == memlane.DeviceType.cuda)
        with pytest.raises(BufferError):
            array.clear()
        task = buffer.copy_from_host_async(array)
    task.wait()
    assert not pin and bytes(buffer) == array


def test_transfer_settings():
    try:
        memlane.set_transfer_settings(threads=3, kernels=False)
        with pytest.raises(ValueError, match="threads"):
            memlane.set_transfer_settings(threads=0)
        settings = memlane.transfer_settings()
        assert (settings.threads, settings.kernels) == (3, False)
    finally:
        memlane.set_transfer_settings()


BAD_CALLS = {
    "negative size": (lambda b: memlane.DeviceMemory(-1, b.device()), ValueError, "negative"),
    "fractional size": (lambda b: memlane.DeviceMemory(1.5, b.device()), TypeError, "integer"),
    "vast size": (lambda b: memlane.DeviceMemory(2**64 - 1, b.device()), MemoryError, "memory"),
    "size past 64 bits": (lambda b: b.view(0, 2**64), OverflowError, "64 bits"),
    "alignment": (lambda b: memlane.DeviceMemory(1, alignment=3), ValueError, "power of two"),
    "kind": (lambda b: memlane.DeviceMemory(1, kind="pinned"), TypeError, "MemoryKind"),
    "negative offset": (lambda b: b.fill(0, -1), ValueError, "offset is -1"),
    "view past the end": (lambda b: b.view(9), IndexError, r"'b' \(8 bytes"),
    "wrapping range": (lambda b: b.fill(0, 4, 2**64 - 2), IndexError, "exceed"),
    "short host": (lambda b: b.copy_from_host(b"abc"), ValueError, "differ in size"),
    "past the host": (lambda b: b.copy_from_host(b"abc", 0, 4), IndexError, "3 bytes on cpu"),
    "past the buffer": (lambda b: b.copy_from(b"abc", 0, 6), IndexError, "offset 6"),
    "read-only": (lambda b: b.copy_to_host(bytes(8)), ValueError, "read-only"),
    "read-only view": (lambda b: memlane.MemoryView(b"ab").fill(0), ValueError, "read-only"),
    "gaps": (lambda b: b.copy_from_host(np.zeros(16, "u1")[::2]), ValueError, "contiguous"),
    "columns": (lambda b: b.copy_from_host(np.zeros((2, 4), "u1").T), ValueError, "contiguous"),
    "reversed": (lambda b: b.copy_to_host(np.zeros(8, "u1")[::-1]), ValueError, "negative"),
    "objects": (lambda b: b.copy_to_host(np.array([None])), TypeError, "objects"),
    "a field of objects": (lambda b: b.copy_into(np.zeros(1, [("a", "O")])), TypeError, "objects"),
    "ctypes objects": (lambda b: b.copy_into(ctypes.py_object(1)), TypeError, "objects"),
    "a list": (lambda b: b.copy_from_host([0] * 8), TypeError, "not list"),
    "nothing": (lambda b: b.copy_from(None), TypeError, "None"),
    "wide byte": (lambda b: b.fill(256), ValueError, "more than a byte"),
    "sizeless pattern": (lambda b: b.fill_pattern(1.0), TypeError, "float32"),
    "odd pattern": (lambda b: b.fill_pattern(b"abc"), ValueError, "not 3"),
    "partial pattern": (lambda b: b.fill_pattern(b"abcd", 0, 6), ValueError, "multiple"),
}


@pytest.mark.parametrize("case", BAD_CALLS)
def test_bad_input_raises_and_changes_nothing(device, case):
    call, error, words = BAD_CALLS[case]
    buffer = buffer_of(b"original", device, name="b")
    with pytest.raises(error, match=words):
        call(buffer)
    assert bytes(buffer) == b"original"


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("form", [memlane.DeviceMemory, memlane.MemoryView, memlane.Tensor])
def test_an_object_that_was_never_initialized_is_refused(form):
    blank = form.__new__(form)
    for use in (bytes, memoryview, repr, memlane.as_tensor, memlane.from_dlpack, np.from_dlpack):
        with pytest.raises((TypeError, RuntimeError)):
            use(blank)


def test_an_argument_may_reset_the_buffer_during_the_call(device):
    buffer = buffer_of(b"original", device)

    class Offset:
        def __index__(self):
            buffer.reset()
            return 4

    back = bytearray(4)
    buffer.copy_to_host(back, Offset())
    assert back == b"inal" and buffer.empty()
