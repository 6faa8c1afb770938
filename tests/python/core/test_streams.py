import gc
import pickle
import sys
import weakref

import pytest
from samples import eventually

import memlane


class ForeignStream:
    def __init__(self, stream, version=0):
        self.stream, self.version = stream, version

    def __cuda_stream__(self):
        return self.version, self.stream.native()


def unknown_stream(device):
    """A stream whose Python object is gone, so that memlane takes its handle for a stranger's."""
    return memlane.DeviceMemory(1, stream=memlane.Stream(device)).stream()


def test_devices_are_values(device):
    assert memlane.Device(str(device)) == device
    assert pickle.loads(pickle.dumps(device)) in {device}
    assert device in memlane.Device.all()
    assert device != str(device)
    assert 0 < device.mem_info().free <= device.mem_info().total
    assert device.default_stream().device() == device
    assert device.enable_peer_access("cpu") is False  # A name serves wherever a device does.


def test_bad_devices():
    with pytest.raises(ValueError, match="tpu"):
        memlane.Device.parse("tpu")
    with pytest.raises(TypeError, match="device must be"):
        memlane.Stream(0)
    with pytest.raises((memlane.DeviceUnavailable, ValueError)):
        memlane.Device.cuda(200)


def test_an_event_orders_streams(device, stalled):
    first, second = memlane.Stream(device), memlane.Stream(device)
    with stalled(first):
        second.wait(first.record())
        end = second.record()
        assert not end.ready()
    end.synchronize()
    assert end.ready()


def test_python_work_runs_in_order_and_its_errors_are_reported(monkeypatch):
    seen = []
    monkeypatch.setattr(sys, "unraisablehook", lambda error: seen.append(error.exc_type))
    stream = memlane.Stream("cpu")
    stream.enqueue(lambda: seen.append(1))
    stream.enqueue(lambda: 1 / 0)
    stream.enqueue(stream.synchronize)
    stream.enqueue(lambda: seen.append(2))
    stream.synchronize()
    assert seen == [1, ZeroDivisionError, RuntimeError, 2]


def test_a_streams_own_work_may_touch_its_buffers():
    stream, seen = memlane.Stream("cpu"), []
    buffer = memlane.DeviceMemory(4, stream=stream)
    buffer.fill_async(1)
    stream.enqueue(lambda: seen.append(memoryview(buffer).tobytes()))
    buffer.fill_async(2).wait()
    assert seen == [b"\1" * 4]


@pytest.mark.gpu
def test_python_work_is_refused_on_a_gpu(gpu):
    with pytest.raises(ValueError, match="GIL"):
        memlane.Stream(gpu).enqueue(print)


def test_the_stream_protocol_is_for_gpus(device):
    stream = memlane.Stream(device)
    if device.type() == memlane.DeviceType.cpu:
        with pytest.raises(TypeError, match="not a CUDA stream"):
            stream.__cuda_stream__()
    else:
        assert stream.__cuda_stream__() == (0, stream.native())


def test_a_foreign_stream_is_held_and_stays_one_stream_to_the_pool(device):
    pool, foreign = memlane.Pool(device), ForeignStream(unknown_stream(device))
    for _ in range(100):
        memlane.DeviceMemory(1000, pool=pool, stream=foreign)
    assert pool.stats().events_recorded == 0

    buffer = memlane.DeviceMemory(4, pool=pool, stream=foreign)
    assert buffer.stream() == foreign.stream
    alive = weakref.ref(foreign)
    del foreign
    for _ in range(130):
        pool.deallocate(0, ForeignStream(unknown_stream(device)))
    assert alive() is not None
    del buffer
    gc.collect()
    assert eventually(lambda: alive() is None)


def test_what_is_not_a_stream_is_refused():
    with pytest.raises(TypeError, match="Stream.borrow"):
        memlane.DeviceMemory(1, "cpu", stream=12345)
    with pytest.raises(ValueError, match="version 1"):
        memlane.DeviceMemory(1, "cpu", stream=ForeignStream(memlane.Stream("cpu"), 1))
    with pytest.raises(ValueError, match="not a stream of cpu"):
        memlane.Stream.borrow("cpu", 12345)
    with pytest.raises(TypeError, match="Event or a Task"):
        memlane.Stream("cpu").wait(3)
