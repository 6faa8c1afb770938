"""The batches of file ranges that the frameworks' hooks read and write through bare pointers."""

import os
import resource
import signal
import tempfile
import threading
import zlib

import numpy as np
import pytest

from memlane import _core

SIZES = (1, 0, 4099, 3 << 20, 77)


def arrays_of_noise():
    noise = np.random.default_rng(1)
    return [noise.integers(0, 256, size, dtype=np.uint8) for size in SIZES]


def ranges_of(file, arrays, gap=30):
    offsets = np.cumsum([gap + each.size for each in arrays]).tolist()
    return [
        (file.fileno(), end - each.size, each.ctypes.data, each.size)
        for end, each in zip(offsets, arrays, strict=True)
    ]


def test_ranges_are_written_with_their_checksums_and_read_back(tmp_path):
    arrays = arrays_of_noise()
    with open(tmp_path / "data", "w+b") as file:
        sums = _core._write_ranges(ranges_of(file, arrays), crc32=True)
        assert sums == [zlib.crc32(each) for each in arrays]
        assert file.tell() == 0
        assert file.read() == b"".join(bytes(30) + each.tobytes() for each in arrays)
        assert _core._write_ranges(ranges_of(file, arrays), 0) is None
        back = [np.zeros_like(each) for each in arrays]
        _core._read_ranges(ranges_of(file, back), 0)
    assert [each.tobytes() for each in back] == [each.tobytes() for each in arrays]


def test_checksums_are_right_at_every_length_and_alignment(tmp_path):
    noise = np.random.default_rng(2).integers(0, 256, 400, dtype=np.uint8)
    arrays = [noise[size % 17 :][:size] for size in range(1, 330)]
    with open(tmp_path / "data", "wb") as file:
        sums = _core._write_ranges(ranges_of(file, arrays), crc32=True)
    assert sums == [zlib.crc32(each) for each in arrays]


def test_errors_name_the_file_of_a_descriptor(tmp_path):
    arrays = arrays_of_noise()
    path = tmp_path / "short"
    path.write_bytes(bytes(100))
    with open(path, "rb") as file:
        with pytest.raises(IndexError, match=r"range 2.*short' has 100 bytes"):
            _core._read_ranges(ranges_of(file, arrays))
        with pytest.raises(OSError, match=r"cannot write .*short'"):
            _core._write_ranges(ranges_of(file, arrays))
    assert os.path.getsize(path) == 100


@pytest.mark.parametrize("writes", [False, True])
def test_ctrl_c_ends_a_batch_before_the_call_returns(tmp_path, writes):
    """Left alone, each would move a terabyte."""
    memory = np.ones(16 << 20, np.uint8)
    path = tmp_path / "data"
    path.write_bytes(bytes(memory.size))
    in_file = np.memmap(path)
    target, old = (in_file, 0) if writes else (memory, 1)

    def interrupt_once_begun():
        while target[0] == old:
            os.sched_yield()
        os.kill(os.getpid(), signal.SIGINT)

    interrupter = threading.Thread(target=interrupt_once_begun, daemon=True)
    with open(path, "r+b") as file:
        ranges = [(file.fileno(), 0, memory.ctypes.data, memory.size)] * 65536
        with pytest.raises(KeyboardInterrupt):
            interrupter.start()
            (_core._write_ranges if writes else _core._read_ranges)(ranges)
    target[:] = 7
    interrupter.join()
    assert (target == 7).all()
    links = [os.path.realpath(entry.path) for entry in os.scandir("/proc/self/fd")]
    assert links.count(str(path)) == 1  # NumPy's.


def test_a_batch_finds_that_it_has_no_room_before_it_overwrites():
    """tmpfs checks the limit on a file's size when space is reserved."""
    memory = np.ones(9000, np.uint8)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with tempfile.TemporaryFile(dir="/dev/shm", buffering=0) as file:
        file.write(b"old")
        ranges = [(file.fileno(), at, memory.ctypes.data, size) for at, size in ((0, 3), (9, 9000))]
        with pytest.raises(OSError, match="too large"):
            resource.setrlimit(resource.RLIMIT_FSIZE, (8192, limits[1]))
            try:
                _core._write_ranges(ranges)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert os.pread(file.fileno(), 9, 0) == b"old"
