import gc
import random
import sys

import pytest
from samples import MIB, buffer_of

import memlane


def test_statistics_follow_blocks_and_buffers(device):
    pool, stream = memlane.Pool(device), memlane.Stream(device)
    address = pool.allocate(1000, stream, alignment=4096)
    buffer = memlane.DeviceMemory(24, pool=pool)
    assert address % 4096 == 0 and pool.owns(address) and pool.owns(buffer.data())
    assert (pool.stats().live_bytes, pool.stats().live_blocks) == (1024, 2)
    pool.deallocate(address, stream)
    del buffer
    stream.synchronize()
    device.default_stream().synchronize()
    assert (pool.stats().live_bytes, pool.stats().peak_live_bytes) == (0, 1024)
    assert pool.trim() > 0
    assert pool.stats().reserved_bytes == 0


def test_only_blocks_from_allocate_can_be_freed(device):
    pool, other = memlane.Pool(device), memlane.Pool(device)
    buffer = buffer_of(b"kept", device, pool=pool)
    address = pool.allocate(8)
    with pytest.raises(memlane.InvalidPointer):
        pool.deallocate(buffer.data())
    with pytest.raises(ValueError):
        other.deallocate(address)
    pool.deallocate(address)
    with pytest.raises(memlane.InvalidPointer):
        pool.deallocate(address)
    assert bytes(buffer) == b"kept" and pool.stats().live_bytes == 4


def test_an_arena_has_pages_of_its_own(device):
    pool = memlane.Pool(device)
    arena = pool.create_arena()
    address = arena.allocate(MIB)
    assert arena.pool() == pool
    assert MIB <= arena.reserved_bytes() <= pool.stats().reserved_bytes
    pool.deallocate(address)
    assert pool.stats().live_bytes == 0


def test_running_out_is_a_memory_error_with_figures(device):
    pool = memlane.Pool(device, limit=8 * MIB)
    with pytest.raises(MemoryError, match="'big'") as caught:
        memlane.DeviceMemory(9 * MIB, name="big", pool=pool)
    assert isinstance(caught.value, memlane.OutOfMemory)
    assert (caught.value.requested_bytes, caught.value.limit) == (9 * MIB, 8 * MIB)
    pool.set_limit(None)
    assert pool.limit() is None
    assert len(memlane.DeviceMemory(9 * MIB, pool=pool)) == 9 * MIB


def test_the_collector_may_free_buffers_inside_an_allocation(device):
    collections, chance = [], random.Random(26)

    def collect(size):
        collections.append(size)
        return gc.collect(0) > 0

    pool = memlane.Pool(device, limit=16 * MIB, on_out_of_memory=collect)
    kept = buffer_of(b"\xff" * 1000, device, pool=pool)
    gc.disable()
    try:
        for turn in range(200):
            buffer = memlane.DeviceMemory(chance.randrange(1, 3 * MIB), pool=pool)
            buffer.fill(turn)
            assert bytes(buffer.view(len(buffer) - 1)) == bytes([turn])
            cycle = [buffer]
            cycle.append(cycle)
            del buffer, cycle
    finally:
        gc.enable()
    gc.collect()
    assert len(collections) > 10
    assert bytes(kept) == b"\xff" * 1000
    assert (pool.stats().live_bytes, pool.stats().failed_allocations) == (1000, 0)


def test_a_callback_may_fail_or_remove_itself(device, monkeypatch):
    seen = []
    monkeypatch.setattr(sys, "unraisablehook", lambda error: seen.append(error.exc_type))
    pool = memlane.Pool(device, limit=4 * MIB)

    def callback(size):
        pool.set_out_of_memory_callback(None)
        raise KeyError(size)

    pool.set_out_of_memory_callback(callback)
    del callback
    for _ in range(2):
        with pytest.raises(memlane.OutOfMemory):
            pool.allocate(8 * MIB)
    assert seen == [KeyError]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"limit": -1}, ValueError),
        ({"limit": "8GiB"}, TypeError),
        ({"slack": -1.0}, ValueError),
        ({"slack": "much"}, TypeError),
        ({"move_pages": 1}, TypeError),
        ({"on_out_of_memory": 3}, TypeError),
    ],
)
def test_bad_options(options, error):
    with pytest.raises(error):
        memlane.Pool("cpu", **options)
