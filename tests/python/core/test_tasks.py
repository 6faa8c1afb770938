import asyncio
import gc
import os
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import cuda_driver
import numpy as np
import pytest
from samples import MIB, buffer_of, eventually, noise

import memlane
from memlane import TaskStatus


@pytest.fixture
def buffer(device):
    return buffer_of(b"before", device, stream=memlane.Stream(device))


def delay(stream):
    if stream.device().type() == memlane.DeviceType.cpu:
        stream.enqueue(lambda: time.sleep(0.02))
    else:
        cuda_driver.delay(stream.native(), 20_000)


def test_a_task_waits_for_its_turn(buffer, stalled):
    with stalled(buffer.stream()):
        task = buffer.copy_from_host_async(b"after.", background=True)
        assert not task.wait_for(0.01)
        assert (task.status(), task.bytes_done(), task.size_bytes()) == (TaskStatus.pending, 0, 6)
    buffer.stream().synchronize()
    assert task.status() == TaskStatus.completed and task.wait_for(0) and not task.cancel()
    assert bytes(buffer) == b"after."


def test_later_work_on_the_stream_follows_a_task(buffer, device, tmp_path):
    path, back, named = tmp_path / "saved", bytearray(6), memlane.Stream(device)
    for name, other in [
        ("copy_from_host_async", b"after."),
        ("copy_to_file_async", path),
        ("copy_from_file_async", path),
        ("copy_to_host_async", back),
    ]:
        for stream in (None, named):
            delay(stream or buffer.stream())
            task = getattr(buffer, name)(other, stream=stream)
            (stream or buffer.stream()).record().synchronize()
            assert task.status() == TaskStatus.completed
    assert back == path.read_bytes() == b"after."


@pytest.mark.gpu
@pytest.mark.parametrize("behind_a_background_task", [False, True])
@pytest.mark.parametrize("origin", ["cpu", "cuda:0"])
def test_the_other_buffers_stream_follows_a_task(gpu, origin, behind_a_background_task):
    source = buffer_of(b"source", origin, stream=memlane.Stream(origin))
    target, seen = (buffer_of(b"......", gpu, stream=memlane.Stream(gpu)) for _ in range(2))
    delay(source.stream())
    if behind_a_background_task:
        source.copy_from_host_async(b"source", background=True)
    source.copy_into_async(target)
    cuda_driver.copy(seen.data(), target.data(), 6, target.stream().native())
    target.stream().synchronize()
    assert bytes(seen) == b"source"


def test_an_error_names_the_call_that_python_made(buffer, stalled, tmp_path):
    for name in ("copy_from_file", "copy_to_file", "copy_from_file_async"):
        with pytest.raises(FileNotFoundError, match=f"] {name}: "):
            getattr(buffer, name)(tmp_path / "no" / "file")
    with stalled(buffer.stream()):
        tasks = {
            "copy_from_host_async": buffer.copy_from_host_async(b"after.", background=True),
            "copy_to_host_async": buffer.copy_to_host_async(bytearray(6), background=True),
        }
        for name, task in tasks.items():
            task.cancel()
            with pytest.raises(memlane.Cancelled, match=f"^{name}: "):
                task.wait()
    assert bytes(buffer) == b"before"


def test_a_pending_task_is_cancelled_at_once(buffer, stalled):
    with stalled(buffer.stream()):
        task = buffer.copy_from_host_async(b"after.", background=True)
        assert task.cancel()
        with pytest.raises(memlane.Cancelled) as caught:
            task.wait()
    assert (caught.value.bytes_done, task.status()) == (0, TaskStatus.cancelled)
    assert bytes(buffer) == b"before"


@pytest.mark.gpu
def test_a_task_that_is_all_on_a_gpu_never_blocks_the_host(gpu, stalled):
    stream, other = memlane.Stream(gpu), memlane.Stream(gpu)
    source = buffer_of(b"pinned", gpu, kind=memlane.MemoryKind.pinned)
    target = buffer_of(b"......", gpu)
    with stalled(stream):
        task = target.copy_from_async(source, stream=stream)
        other.wait(task)
        assert not task.cancel() and not other.record().ready()
    assert bytes(target) == b"pinned"


def test_a_dropped_task_keeps_its_host_array_and_does_not_wait(buffer, stalled):
    array = np.frombuffer(b"after.", "u1").copy()
    alive = weakref.ref(array)
    with stalled(buffer.stream()):
        buffer.copy_from_host_async(array, background=True)
        del array
        gc.collect()
        assert alive() is not None
    assert bytes(buffer) == b"after."
    assert eventually(lambda: alive() is None)


def test_a_host_export_waits_for_tasks_on_other_streams(device):
    buffer = memlane.DeviceMemory(MIB, device, kind=memlane.MemoryKind.pinned)
    stream = memlane.Stream(device)
    for value, export in enumerate([np.asarray, np.from_dlpack] * 5):
        for _ in range(10):
            buffer.fill_async(100, stream=stream)
        buffer.fill_async(value, stream=stream)
        assert (export(buffer) == value).all()


def test_callbacks_chain_and_carry_exceptions(buffer):
    back = bytearray(6)
    first = buffer.fill_async(1)
    first.then(lambda ended: ended is first and buffer.copy_to_host_async(back)).wait()
    assert back == b"\1" * 6
    failed = first.then(lambda _: {}["missing"])
    for _ in range(2):
        with pytest.raises(KeyError, match="missing"):
            failed.wait()
    assert failed.status() == TaskStatus.failed


def test_many_short_callbacks_share_a_few_threads():
    buffer, turn = memlane.DeviceMemory(1000, "cpu"), threading.Lock()

    def work(_):
        with turn:
            time.sleep(0.0002)

    before = len(os.listdir("/proc/self/task"))
    for follower in [buffer.fill_async(1, at, 1).then(work) for at in range(1000)]:
        follower.wait()
    assert len(os.listdir("/proc/self/task")) - before < 50
    assert bytes(buffer) == b"\1" * 1000


def test_await_leaves_the_loop_running(buffer, stalled):
    async def main():
        with stalled(buffer.stream()):
            waiting = asyncio.ensure_future(buffer.copy_from_host_async(b"after.", background=True))
            await asyncio.sleep(0.01)
            assert not waiting.done()
        await waiting
        backs = [bytearray(6) for _ in range(50)]
        await asyncio.gather(*map(buffer.copy_to_host_async, backs))
        return backs

    assert asyncio.run(main()) == [b"after."] * 50


def test_asyncio_cancels_the_task(buffer, stalled):
    async def main():
        task = buffer.copy_from_host_async(b"after.", background=True)
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(task, 0.01)
        assert task.status() == TaskStatus.cancelled
        with pytest.raises(memlane.Cancelled):
            await task

    with stalled(buffer.stream()):
        asyncio.run(main())
    assert bytes(buffer) == b"before"


def test_a_failure_reaches_the_awaiter(buffer, stalled, tmp_path):
    path = tmp_path / "shrinks"
    path.write_bytes(b"after.")

    async def main():
        with stalled(buffer.stream()):
            task = buffer.copy_from_file_async(path, background=True)
            path.write_bytes(b"")
        await task

    with pytest.raises(OSError, match="shrinks"):
        asyncio.run(main())


def test_threads_may_share_and_replace_a_buffer(device):
    contents = noise(100_000)
    pool = memlane.Pool(device)
    shared = [buffer_of(contents, device, pool=pool)]

    def work(seed):
        stream = memlane.Stream(device)
        for turn in range(50):
            buffer = shared[0]
            if (seed + turn) % 4 == 0:
                shared[0] = buffer_of(contents, device, pool=pool, stream=stream)
                buffer.reset()
            assert bytes(buffer) in (contents, b"")

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
    shared.clear()
    assert pool.stats().live_bytes == 0


@pytest.mark.gpu
def test_a_graph_holds_tasks_and_refuses_blocking_calls(gpu):
    stream = memlane.Stream(gpu)
    source, target = (buffer_of(text, gpu, stream=stream) for text in (b"graph", b"....."))

    def work():
        for refused in (target.copy, lambda: target.fill(0), stream.synchronize):
            with pytest.raises(memlane.CaptureError):
                refused()
        assert target.copy_from_async(source).status() == TaskStatus.captured

    cuda_driver.capture_and_launch(stream.native(), work)
    assert bytes(target) == b"graph"
