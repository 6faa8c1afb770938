import pytest

import memlane

MIB = 1 << 20


def filled(pool, tag, value, size=4 * MIB):
    with memlane.scope(tag):
        buffer = memlane.DeviceMemory(size, pool=pool)
    buffer.fill(value)
    return buffer


def test_a_growable_buffer_keeps_its_address_and_bytes(device):
    pool = memlane.Pool(device, limit=8 * MIB)
    cache = memlane.GrowableMemory(3, name="cache", max_bytes=16 * MIB, pool=pool)
    start = cache.data()
    cache.view().fill(1)
    cache.resize(8 * MIB)
    tail = cache.view(8 * MIB - 2)
    with pytest.raises(memlane.OutOfMemory, match="limit"):
        cache.resize(9 * MIB)
    with pytest.raises(IndexError, match="maximum"):
        cache.resize(17 * MIB)
    with pytest.raises(IndexError, match="'cache'"):
        cache.view(8 * MIB + 1)
    with pytest.raises(ValueError, match="size_bytes"):
        cache.resize(-1)

    cache.resize(3)
    tail.fill(2)
    assert (cache.data(), bytes(cache.view()), bytes(tail)) == (start, b"\1\1\1", b"\2\2")
    del tail
    cache.resize(3)
    assert (pool.stats().live_bytes, pool.stats().reserved_bytes) == (3, 2 * MIB)
    assert repr(cache) == f"GrowableMemory('cache', 3 bytes on {device})"


def test_paused_memory_is_refused_until_it_is_resumed(device):
    pool = memlane.Pool(device)
    weights, other = filled(pool, "weights", 1), filled(pool, "other", 2)
    assert pool.pause("weights") == pool.stats().paused_bytes == 4 * MIB
    assert pool.is_paused("weights")
    assert not pool.is_paused()
    for use in (bytes, lambda buffer: buffer.copy(), lambda buffer: buffer.__dlpack__()):
        with pytest.raises((RuntimeError, BufferError), match="is paused"):
            use(weights)
    with pytest.raises(RuntimeError, match="not paused"):
        pool.resume("other")
    with pytest.raises(ValueError, match="empty"):
        pool.pause("")
    assert bytes(other) == b"\2" * (4 * MIB)
    pool.resume("weights")
    assert bytes(weights) == b"\1" * (4 * MIB)


def test_a_pool_spills_only_when_asked_to(device, monkeypatch):
    with pytest.raises(memlane.OutOfMemory):
        filled(memlane.Pool(device, limit=2 * MIB), "spike", 1)
    monkeypatch.setenv("MEMLANE_SPILL", "1")
    pool = memlane.Pool(device, limit=2 * MIB)
    assert bytes(filled(pool, "spike", 1)) == b"\1" * (4 * MIB)
    assert (pool.stats().spills, pool.stats().peak_reserved_bytes) == (1, 0)
    with pytest.raises(memlane.OutOfMemory):
        filled(memlane.Pool(device, limit=2 * MIB, spill=False), "spike", 1)
