"""CuPy's allocator, with CuPy's own pointers and streams."""

import ctypes
import gc
import os
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from cupy_on_cpu import replace_runtime
from own_process import in_own_process, needs, on_cpu_and_gpu
from rigs import BLOCK, LIMIT, MIB, check_not_overwritten, make_rig, write_late

import memlane

pytestmark = needs("cupy")


def start(where, install=True):
    rig = make_rig(where)
    if where == "cpu":
        replace_runtime(rig)
    import cupy

    if install:
        memlane.cupy.install()
    return cupy, rig


class Cycle:
    def __init__(self, held):
        self.held = held
        self.itself = self


@in_own_process()
def test_install_is_idempotent_and_does_not_start_cuda():
    assert not memlane.cupy.is_installed()
    assert "cupy" not in sys.modules
    memlane.cupy.install()
    import cupy

    from memlane import _plugins

    allocator = cupy.cuda.get_allocator()
    memlane.cupy.install()
    assert memlane.cupy.is_installed()
    assert cupy.cuda.get_allocator() is allocator is cupy.get_default_memory_pool().malloc
    assert allocator.__self__.is_direct
    assert _plugins.started_gpus() == []
    cupy.cuda.set_allocator(None)
    assert not memlane.cupy.is_installed()


@on_cpu_and_gpu
@in_own_process(MEMLANE_LIMIT=LIMIT)
def test_a_freed_block_waits_for_its_streams(where):
    cupy, rig = start(where)
    first, second, third = (cupy.cuda.Stream(non_blocking=True) for _ in range(3))

    def check_on(stream):
        with stream:
            block = cupy.cuda.alloc(BLOCK)
            check_not_overwritten(rig, block.ptr, stream.ptr)

    def busy_block(allocate_on, use_on=None):
        with allocate_on:
            block = cupy.cuda.alloc(BLOCK)
        write_late(rig, block.ptr, (use_on or allocate_on).ptr)
        return block

    # Freed while another stream is current.
    busy_block(first)
    check_on(second)

    # Freed by another thread, whose per-thread stream is not this one's.
    for stream in (first, cupy.cuda.Stream.ptds):
        held = [busy_block(stream)]
        with ThreadPoolExecutor(1) as other:
            other.submit(held.clear).result()
        check_on(second)

    # Used on a stream that did not allocate it, of which the allocator never hears.
    busy_block(first, use_on=second)
    check_on(third)

    # The program drops the stream before the block.
    busy_block(cupy.cuda.Stream(non_blocking=True))
    check_on(second)

    # Its owner destroys an external stream before the block is freed.
    handle = rig.create_stream()
    block = busy_block(cupy.cuda.ExternalStream(handle))
    rig.destroy_stream(handle)
    del block
    check_on(second)
    assert rig.device.pool().stats().live_bytes == 0


@on_cpu_and_gpu
@in_own_process()
def test_streams_and_their_blocks_do_not_pile_up(where):
    cupy, rig = start(where)
    streams = []
    for _ in range(50):
        with cupy.cuda.Stream() as stream:
            cupy.cuda.alloc(MIB)
        streams.append(weakref.ref(stream))
    assert sum(each() is not None for each in streams) <= 3

    for stream in (cupy.cuda.ExternalStream(rig.create_stream()), cupy.cuda.Stream.ptds):
        with stream:
            for _ in range(50):
                cupy.cuda.alloc(MIB)
    assert rig.device.pool().stats().peak_live_bytes <= 2 * MIB
    cupy.get_default_memory_pool().free_all_blocks()
    assert rig.device.pool().stats().live_bytes == 0


@on_cpu_and_gpu
@in_own_process(MEMLANE_LIMIT=LIMIT)
def test_running_out_collects_garbage_then_raises_cupys_error(where):
    cupy, rig = start(where)
    gc.disable()
    for _ in range(3):
        Cycle(cupy.cuda.alloc(BLOCK))

    # The pool's callback frees inside the allocation.
    calls = []
    rig.device.pool().set_out_of_memory_callback(lambda size: calls.append(size) or gc.collect())
    held = cupy.cuda.alloc(BLOCK)
    assert calls == [BLOCK]

    for size in (BLOCK, 1 << 50, 1 << 63):
        with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match=f"{size:,} bytes"):
            cupy.cuda.alloc(size)
    with pytest.raises(OverflowError):
        cupy.cuda.alloc(-1)
    with pytest.raises(TypeError):
        cupy.cuda.alloc("many")
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="MemoryAllocation"):
        cupy.cuda.alloc_pinned_memory(1 << 50)
    check_not_overwritten(rig, held.ptr, 0)
    assert cupy.get_default_memory_pool().used_bytes() == BLOCK


def another_framework(pool):
    """Gives its function that allocates."""

    def hold(*parts):
        return parts

    null = SimpleNamespace(ptr=0)
    current = memlane._plugins.CupyCurrent(
        SimpleNamespace(get_device_id=lambda: 0), SimpleNamespace(get_current_stream=lambda _: null)
    )
    device = memlane._plugins.CupyDevice(pool, 0, current, bool)
    return memlane._plugins.CupyAllocator(
        memlane.MemoryKind.device, current, lambda _: device, hold, hold, print
    ).function()


@on_cpu_and_gpu
@in_own_process(MEMLANE_LIMIT="96MiB")
def test_its_garbage_does_not_crowd_out_another_framework(where):
    cupy, rig = start(where)
    allocate_other = another_framework(rig.device.pool())
    gc.disable()
    for _ in range(4):
        allocate_other(32 * MIB)
        Cycle(cupy.cuda.alloc(48 * MIB))
    ours = cupy.get_default_memory_pool().total_bytes()
    assert rig.device.pool().stats().reserved_bytes - ours == 32 * MIB


@on_cpu_and_gpu
@in_own_process(MEMLANE_LIMIT="96MiB")
def test_its_garbage_goes_first_though_an_earlier_collection_found_none(where):
    cupy, rig = start(where)
    allocate_other = another_framework(rig.device.pool())
    gc.disable()
    allocate_other(64 * MIB)
    cupy.cuda.alloc(96 * MIB)
    cupy.get_default_memory_pool().free_all_blocks()
    for _ in range(3):
        allocate_other(32 * MIB)
        Cycle(cupy.cuda.alloc(48 * MIB))
    ours = cupy.get_default_memory_pool().total_bytes()
    assert rig.device.pool().stats().reserved_bytes - ours == 32 * MIB


@on_cpu_and_gpu
@in_own_process(CUPY_GPU_MEMORY_LIMIT=str(8 * MIB))
def test_the_default_pool_describes_and_limits_cupys_share(where):
    cupy, rig = start(where, install=False)
    older = cupy.empty(1024, "uint8")
    memlane.cupy.install()
    pool, shared = cupy.get_default_memory_pool(), rig.device.pool()
    odd = shared.allocate(256, rig.device.default_stream())
    large = shared.allocate(16 * MIB)

    arrays = [cupy.empty(size, "uint8") for size in (0, 1, 513, 4 * MIB)]
    assert [array.data.ptr % 512 for array in arrays] == [0] * 4
    assert [array.data.mem.size for array in arrays] == [0, 512, 1024, 4 * MIB]
    assert [shared.owns(array.data.ptr) for array in (older, *arrays[1:])] == [0, 1, 1, 1]
    assert pool.used_bytes() == 1024 + 1536 + 4 * MIB
    assert pool.total_bytes() == pool.used_bytes() + pool.free_bytes()

    assert pool.get_limit() == 8 * MIB
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="limit set to: 8,388,608"):
        cupy.empty(4 * MIB, "uint8")
    with pytest.raises(ValueError, match="out of range"):
        pool.set_limit(fraction=2)
    pool.set_limit(size=0)
    arrays.append(cupy.empty(BLOCK, "uint8"))

    write_late(rig, arrays[-1].data.ptr, 0)
    del older, arrays
    shared.deallocate(odd)
    shared.deallocate(large)
    assert pool.n_free_blocks() == 1
    pool.free_all_blocks()
    assert (pool.total_bytes(), pool.n_free_blocks(), shared.stats().reserved_bytes) == (0, 0, 0)


@on_cpu_and_gpu
@in_own_process()
def test_pinned_memory_outlasts_the_copy_that_reads_it(where):
    cupy, rig = start(where)
    pinned_pool = rig.device.pool(memlane.MemoryKind.pinned)
    for size in (4096, 8 * MIB):
        with cupy.cuda.Stream(non_blocking=True) as stream:
            target = cupy.cuda.alloc(size)
            source = cupy.cuda.alloc_pinned_memory(size)
            assert pinned_pool.owns(source.ptr)
            assert len(memoryview(source)) == size
            ctypes.memset(source.ptr, 1, size)
            rig.stall(stream.ptr)
            rig.copy(target.ptr, source.ptr, size, stream.ptr)
            del source
            others = [cupy.cuda.alloc_pinned_memory(size) for _ in range(4)]
            for other in others:
                ctypes.memset(other.ptr, 2, size)
        assert rig.read(target.ptr, size).count(1) == size
    del target, others, other
    cupy.get_default_memory_pool().free_all_blocks()  # The CPU has one pool for both kinds.
    cupy.get_default_pinned_memory_pool().free_all_blocks()
    assert pinned_pool.stats().reserved_bytes == 0


@in_own_process()
def test_without_the_direct_routes_it_calls_cupy_through_python():
    cupy, rig = start("cpu", install=False)

    class Wider(cupy.cuda.UnownedMemory):
        pass

    cupy.cuda.UnownedMemory = Wider
    cupy.cuda.device.__pyx_capi__ = {}
    del cupy.cuda.stream.__pyx_capi__
    memlane.cupy.install()
    assert not cupy.cuda.get_allocator().__self__.is_direct
    with cupy.cuda.Stream() as stream:
        block = cupy.cuda.alloc(BLOCK)
    assert (type(block.mem), block.mem.size, block.device_id) == (Wider, BLOCK, 0)
    check_not_overwritten(rig, block.ptr, stream.ptr)
    del block
    assert rig.device.pool().stats().live_bytes == 0


@on_cpu_and_gpu
@in_own_process()
def test_threads_forks_and_exit_with_blocks_in_use(where):
    cupy, rig = start(where)
    sys.setswitchinterval(1e-5)

    def churn(number):
        with cupy.cuda.Stream() as stream:
            blocks = {}
            for step in range(400):
                blocks[step % 7] = Cycle(cupy.cuda.alloc(512 * (1 + step % 40)))
            for block in blocks.values():
                rig.fill(block.held.ptr, number, block.held.mem.size, stream.ptr)
            return [block.held for block in blocks.values()]

    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(churn, range(4)))
    gc.collect()
    for number, blocks in enumerate(results):
        assert all(set(rig.read(each.ptr, each.mem.size)) == {number} for each in blocks)
    used = sum(each.mem.size for blocks in results for each in blocks)
    assert cupy.get_default_memory_pool().used_bytes() == used

    if (child := os.fork()) == 0:
        results.clear()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

    if where == "gpu":  # The replaced runtime is Python code, which does not last until then.
        sys.kept_until_exit = results

        def allocate_for_ever():
            while True:
                cupy.cuda.alloc(512)

        threading.Thread(target=allocate_for_ever, daemon=True).start()


@pytest.mark.gpu
@in_own_process()
def test_kernels_uploads_and_graphs():
    cupy, rig = start("gpu")
    import numpy

    with cupy.cuda.Stream(non_blocking=True) as stream:
        rig.stall(stream.ptr)
        uploads = [cupy.asarray(numpy.full(1 << 18, value, "int32")) for value in range(8)]
        assert all((each.get() == value).all() for value, each in enumerate(uploads))

    for non_blocking in (False, True):
        bystander = cupy.empty(4 * MIB, "uint8")
        with cupy.cuda.Stream(non_blocking=non_blocking) as stream:
            source = uploads[3]
            result = (source + source) + source  # Compiles the kernel.
            stream.synchronize()
            stream.begin_capture()
            result = (source + source) + source
            del bystander
            graph = stream.end_capture()

            others = [cupy.empty(1 << 18, "int32") for _ in range(16)]
            for other in others:
                rig.fill(other.data.ptr, 0, other.nbytes, stream.ptr)
            cupy.get_default_memory_pool().free_all_blocks()
            graph.launch(stream)
            assert (result.get() == 9).all()
            assert not any(other.get().any() for other in others)


@pytest.mark.gpu
@in_own_process()
def test_another_thread_may_drop_arrays_on_the_stream_that_is_being_captured():
    cupy, _ = start("gpu")
    stream, total = cupy.cuda.Stream(non_blocking=True), cupy.zeros(4, "int32")
    total += 0
    cupy.cuda.Device().synchronize()
    stop = threading.Event()

    def drop():
        while not stop.is_set():
            held = [cupy.empty(64), cupy.cuda.alloc_pinned_memory(64)]
            with stream:
                held.clear()

    sys.setswitchinterval(1e-4)
    with ThreadPoolExecutor(1) as thread, stream:
        dropper = thread.submit(drop)
        try:
            for _ in range(300):
                stream.begin_capture()
                total += 1
                stream.end_capture().launch(stream)
        finally:
            stop.set()
        dropper.result()
        assert total.tolist() == [300] * 4


@pytest.mark.gpu
@in_own_process()
def test_a_graph_keeps_the_pinned_memory_that_its_capture_frees():
    cupy, _ = start("gpu")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        target, source = cupy.zeros(3 * MIB, "uint8"), cupy.cuda.alloc_pinned_memory(3 * MIB)
        ctypes.memset(source.ptr, 7, 3 * MIB)
        stream.begin_capture()
        runtime = cupy.cuda.runtime  # CuPy's own uploads refuse to be captured.
        runtime.memcpyAsync(
            target.data.ptr, source.ptr, 3 * MIB, runtime.memcpyHostToDevice, stream.ptr
        )
        del source
        graph = stream.end_capture()
        cupy.get_default_pinned_memory_pool().free_all_blocks()
        other = cupy.cuda.alloc_pinned_memory(3 * MIB)
        ctypes.memset(other.ptr, 0, 3 * MIB)
        graph.launch(stream)
        assert (target.get() == 7).all()


@pytest.mark.gpu
@pytest.mark.parametrize("is_external", [False, True])
@in_own_process()
def test_a_graphs_workspace_serves_no_other_stream_once_it_is_dropped(is_external):
    cupy, _ = start("gpu")
    own = cupy.cuda.Stream(non_blocking=True)
    with cupy.cuda.ExternalStream(own.ptr) if is_external else own as stream:
        workspace = cupy.cuda.alloc(6 * MIB)
        stream.begin_capture()
        workspace.memset_async(1, 6 * MIB, stream)
        del workspace
        graph = stream.end_capture()
    cupy.get_default_memory_pool().free_all_blocks()
    later = cupy.full(6 * MIB, 2, "uint8")
    cupy.cuda.Device().synchronize()
    graph.launch(own)
    own.synchronize()
    assert (later.get() == 2).all()


@pytest.mark.gpu
@pytest.mark.parametrize("on_a_side_stream", [False, True])
@in_own_process()
def test_a_host_function_may_drop_device_and_pinned_memory(on_a_side_stream):
    cupy, _ = start("gpu")
    pools = [
        memlane.Device.cuda(0).pool(kind)
        for kind in (memlane.MemoryKind.device, memlane.MemoryKind.pinned)
    ]
    with cupy.cuda.Stream(null=not on_a_side_stream) as stream:
        for _ in range(40):
            held = [cupy.cuda.alloc(8 * MIB), cupy.cuda.alloc_pinned_memory(8 * MIB)]
            stream.launch_host_func(list.clear, held)
            stream.synchronize()
    for pool in pools:
        assert pool.stats().live_bytes == 0 and pool.stats().reserved_bytes < 100 * MIB


def enter_context(kind):
    from cuda.bindings import driver

    def checked(result):
        assert result[0] == driver.CUresult.CUDA_SUCCESS
        return result[1] if result[1:] else None

    gpu = checked(driver.cuDeviceGet(0))
    if kind == "created":
        checked(driver.cuCtxCreate(None, 0, gpu))
    elif kind == "green":
        sms = driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
        whole = checked(driver.cuDeviceGetDevResource(gpu, sms))
        part = checked(driver.cuDevSmResourceSplitByCount(1, whole, 0, 16))
        description = checked(driver.cuDevResourceGenerateDesc(part, 1))
        flags = driver.CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM
        green = checked(driver.cuGreenCtxCreate(description, gpu, flags))
        checked(driver.cuCtxSetCurrent(checked(driver.cuCtxFromGreenCtx(green))))


@pytest.mark.gpu
@needs("cuda.bindings")
@pytest.mark.parametrize(
    ("context", "per_thread"),
    # The driver refuses to capture a green context's per-thread stream.
    [
        ("primary", False),
        ("primary", True),
        ("green", False),
        ("created", False),
        ("created", True),
    ],
)
@in_own_process()
def test_a_graph_of_any_context_keeps_its_scratch_memory_while_it_lives(context, per_thread):
    cupy, _ = start("gpu")
    cupy.cuda.alloc(1)
    enter_context(context)
    with cupy.cuda.Stream.ptds if per_thread else cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        cupy.cuda.alloc(6 * MIB).memset_async(1, 6 * MIB, stream)
        graph = stream.end_capture()
        later = cupy.empty(7 * MIB, "uint8")
        later.data.memset_async(2, later.nbytes, stream)
        graph.launch(stream)
        host = (ctypes.c_uint8 * later.nbytes)()  # `get` would leave the primary context current.
        later.data.copy_to_host_async(ctypes.addressof(host), later.nbytes, stream)
        stream.synchronize()
        assert set(bytes(host)) == {2}
        del graph, later
        pool, end = cupy.get_default_memory_pool(), time.monotonic() + 10
        while pool.total_bytes() and time.monotonic() < end:
            stream.synchronize()  # The driver lets go of a graph in its own time.
            pool.free_all_blocks()
        assert pool.total_bytes() == 0


@on_cpu_and_gpu
@in_own_process()
def test_a_scope_covers_what_its_threads_allocate(where):
    cupy, rig = start(where)
    with ThreadPoolExecutor(1) as threads:
        with memlane.scope("weights"):
            inside = threads.submit(cupy.cuda.alloc, MIB).result()
        outside = threads.submit(cupy.cuda.alloc, MIB).result()
    scopes = {block.pointer: block.scope for block in rig.device.pool().snapshot()}
    assert (scopes[inside.ptr], scopes[outside.ptr]) == ("weights", "")
