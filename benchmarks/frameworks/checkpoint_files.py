"""The files of torch_checkpoints.py, and the disk under them."""

import mmap
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

WEIGHTS = "model.safetensors"
PICKLED = "state.pt"

#: Enough requests in flight, and large enough ones, to keep a disk busy.
_READERS = 16
_BLOCK = 4 << 20


def evict(path: Path) -> None:
    """From the page cache."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def direct_read_gb_s(path: Path) -> float:
    size = path.stat().st_size
    blocks = iter(range(0, size, _BLOCK))

    def read(buffer: mmap.mmap) -> None:
        for offset in blocks:
            os.preadv(descriptor, [buffer], offset)

    buffers = [mmap.mmap(-1, _BLOCK, mmap.MAP_PRIVATE | mmap.MAP_POPULATE) for _ in range(_READERS)]
    evict(path)
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECT)
    try:
        with ThreadPoolExecutor(_READERS) as threads:
            start = time.perf_counter()
            list(threads.map(read, buffers))
            return size / (time.perf_counter() - start) / 1e9
    finally:
        os.close(descriptor)
