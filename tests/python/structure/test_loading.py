"""What the library asks of the dynamic loader."""

import struct
from pathlib import Path

import memlane

PT_TLS = 7


def test_its_thread_locals_leave_room_for_other_libraries():
    """All of them must fit in the 1.6 KiB that glibc keeps for everything that is loaded late."""
    image = next(Path(memlane.get_library_dir()).glob("libmemlane.so*")).read_bytes()
    (start,), (entry_bytes, count) = (
        struct.unpack_from("<Q", image, 32),
        struct.unpack_from("<HH", image, 54),
    )
    headers = [struct.unpack_from("<I36xQ", image, start + at * entry_bytes) for at in range(count)]
    (size,) = (size for kind, size in headers if kind == PT_TLS)
    assert size <= 512
