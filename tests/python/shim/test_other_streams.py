"""Memory that another context has used, or another framework has freed, under `--driver`."""

import subprocess
import textwrap

import pytest

START = """
    import ctypes
    from ctypes import byref, c_size_t as size, c_uint64 as word, c_void_p as handle
    cuda = ctypes.CDLL("libcuda.so.1")

    def enter(device):
        context, stream = handle(), handle()
        assert cuda.cuDevicePrimaryCtxRetain(byref(context), device) == 0
        assert cuda.cuCtxSetCurrent(context) == 0
        assert cuda.cuStreamCreate(byref(stream), 1) == 0
        return context, stream

    assert cuda.cuInit(0) == 0
    context, stream = enter(0)
"""

BLOCKS = """
    source, target, length, one, zero = word(), word(), size(64), size(1), size(0)
    for block, mark in ((source, 7), (target, 9)):
        assert cuda.cuMemAlloc_v2(byref(block), length) == 0
        assert cuda.cuMemsetD8_v2(block, mark, length) == 0
    assert cuda.cuCtxSynchronize() == 0

    def batch(on):
        in_order = (word * 3)(1)
        ranges = byref(target), byref(source), byref(length), one
        return cuda.cuMemcpyBatchAsync_v2(*ranges, in_order, byref(zero), one, on)

    def batch_3d(on):
        box = (word * 14)(1, source, 0, 0, 0, 1, target, 0, 0, 0, 64, 1, 1, 1)
        return cuda.cuMemcpy3DBatchAsync_v2(one, box, zero, on)

    def check(use, on):
        assert use(on) == 0
        assert cuda.cuStreamSynchronize(on) == 0
        assert cuda.cuCtxSetCurrent(context) == 0
        found = ctypes.create_string_buffer(64)
        assert cuda.cuMemcpyDtoH_v2(found, target, length) == 0
        assert found.raw == bytes([7]) * 64
"""

CUPY = """
    from types import SimpleNamespace as Holder
    import memlane
    from memlane import _plugins

    # CuPy's plug-in, with stand-ins for what it asks of CuPy.
    pool, null = memlane.Device.cuda(0).pool(), Holder(ptr=0)
    current = _plugins.CupyCurrent(
        Holder(get_device_id=lambda: 0), Holder(get_current_stream=lambda _: null)
    )
    device = _plugins.CupyDevice(pool, 0, current, bool)
    hold = lambda *parts: parts
    allocate = _plugins.CupyAllocator(
        memlane.MemoryKind.device, current, lambda _: device, hold, hold, print
    ).function()
    source = handle()
    assert cuda.cuDeviceGetDefaultMemPool(byref(source), 0) == 0
"""


@pytest.fixture
def output_of(run, tmp_path):
    def output_of(work, **variables):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(START + work))
        done = run("memlane", "run", "--driver", script, **variables)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return output_of


def test_batches_reach_the_driver_whole(output_of, driver):
    work = """
    for use in (batch, batch_3d):
        assert cuda.cuMemsetD8Async(target, 9, length, stream) == 0
        check(use, stream)
    """
    output_of(BLOCKS + work)


@pytest.mark.parametrize("driver", ["fake"], indirect=True)
@pytest.mark.parametrize(
    ("use", "on", "frees"),
    [
        ("batch", "other", 2),
        ("batch_3d", "other", 2),
        ("batch", "stream", 0),
    ],
)
def test_the_driver_frees_what_another_context_has_used(output_of, driver, use, on, frees):
    work = f"""
    _, other = enter(1)
    check({use}, {on})
    before = cuda.fake_calls(b"cuMemFree")
    assert cuda.cuMemFree_v2(source) == cuda.cuMemFree_v2(target) == 0
    print(cuda.fake_calls(b"cuMemFree") - before)
    """
    assert output_of(BLOCKS + work) == f"{frees}\n"


@pytest.mark.parametrize("mib", [1, 128])
def test_jaxs_ordered_allocations_take_turns_with_a_framework(output_of, driver, mib):
    work = f"""
    length, peak = size({mib} << 20), 0
    for _ in range(3):
        arrays = [allocate(128 << 20) for _ in range(8)]
        peak = max(peak, pool.stats().reserved_bytes)
        del arrays
        blocks = [word() for _ in range(768 // {mib})]
        for block in blocks:
            assert cuda.cuMemAllocFromPoolAsync(byref(block), length, source, stream) == 0
        peak = max(peak, pool.stats().reserved_bytes)
        for block in blocks:
            assert cuda.cuMemFreeAsync(block, stream) == 0
        assert cuda.cuStreamSynchronize(stream) == 0
    print(peak / (1 << 30))
    """
    assert 1 <= float(output_of(CUPY + work, XLA_PYTHON_CLIENT_ALLOCATOR="cuda_async")) <= 1.2


#: A graph of another library's goes on using a workspace that the framework has freed.
DANGLING = """
    length, graph, ready, block = size(512 << 20), handle(), handle(), word()
    workspace = allocate(length.value)
    assert cuda.cuStreamBeginCapture_v2(stream, 0) == 0
    assert cuda.cuMemsetD8Async(word(workspace[0][0]), 1, size(64), stream) == 0
    assert cuda.cuStreamEndCapture(stream, byref(graph)) == 0
    assert cuda.cuGraphInstantiateWithFlags(byref(ready), graph, word(0)) == 0
    del workspace

    def check_past_a_replay(block):
        assert cuda.cuMemsetD8Async(block, 2, size(64), stream) == 0
        assert cuda.cuGraphLaunch(ready, stream) == cuda.cuStreamSynchronize(stream) == 0
        found = ctypes.create_string_buffer(64)
        assert cuda.cuMemcpyDtoH_v2(found, block, size(64)) == 0
        assert found.raw == bytes([2]) * 64
"""


def test_jax_gets_nothing_that_another_librarys_graph_uses(output_of, driver):
    work = """
    assert cuda.cuMemAllocFromPoolAsync(byref(block), length, source, stream) == 0
    check_past_a_replay(block)
    """
    output_of(CUPY + DANGLING + work, XLA_PYTHON_CLIENT_ALLOCATOR="cuda_async")


@pytest.mark.parametrize("driver", ["fake"], indirect=True)
def test_a_call_that_runs_out_takes_a_frameworks_cache_only_if_it_must(output_of, driver):
    work = """
    assert cuda.cuMemAlloc_v2(byref(block), size(64 << 20)) == cuda.cuMemFree_v2(block) == 0
    free, total = size(), size()
    assert cuda.cuMemGetInfo_v2(byref(free), byref(total)) == 0
    assert cuda.cuMemAlloc_v2(byref(block), size(free.value - (16 << 20))) == 0
    check_past_a_replay(block)
    print(pool.stats().reserved_bytes >> 20)
    assert cuda.cuMemAlloc_v2(byref(block), length) == 0
    print(pool.stats().reserved_bytes >> 20)
    """
    assert output_of(CUPY + DANGLING + work) == "512\n0\n"


@pytest.mark.parametrize("driver", ["fake"], indirect=True)
@pytest.mark.parametrize(
    ("device", "call"),
    [
        (0, "cuMemAlloc_v2(byref(block), size(free.value + (1 << 30)))"),
        (0, "cuMemAlloc_v2(byref(block), size(1 << 60))"),
        (0, "cuMemAllocAsync(byref(block), size(1 << 40), stream)"),
        (0, "cuMemAllocHost_v2(byref(block), size(1 << 50))"),
        (1, "cuMemAlloc_v2(byref(block), size(free.value + (2 << 20)))"),
    ],
)
def test_a_call_that_a_frameworks_cache_cannot_help_leaves_it(output_of, driver, device, call):
    work = f"""
    enter({device})
    free, total = size(), size()
    assert cuda.cuMemGetInfo_v2(byref(free), byref(total)) == 0
    assert cuda.{call} == 2
    assert cuda.cuCtxSetCurrent(context) == 0
    assert cuda.cuMemAlloc_v2(byref(block), length) == 0
    check_past_a_replay(block)
    print(pool.stats().reserved_bytes >> 20)
    """
    assert output_of(CUPY + DANGLING + work) == "512\n"


@pytest.mark.parametrize("driver", ["fake"], indirect=True)
def test_a_call_outside_the_limit_gets_a_frameworks_cache(output_of, driver):
    work = """
    allocate(1900 << 20)
    assert cuda.cuMemAllocAsync(byref(word()), size(3000 << 20), stream) == 0
    print(pool.stats().reserved_bytes)
    """
    assert output_of(CUPY + work, MEMLANE_LIMIT="2GiB") == "0\n"


@pytest.mark.parametrize("driver", ["fake"], indirect=True)
def test_threads_that_run_out_together_all_get_a_frameworks_cache(output_of, driver):
    work = """
    from concurrent.futures import ThreadPoolExecutor

    def take(_):
        block = word()
        assert cuda.cuCtxSetCurrent(context) == 0
        assert cuda.cuMemAlloc_v2(byref(block), size(512 << 20)) == 0
        return block

    with ThreadPoolExecutor(2) as threads:
        for _ in range(100):
            allocate(3840 << 20)
            for block in list(threads.map(take, range(2))):
                assert cuda.cuMemFree_v2(block) == 0
    """
    output_of(CUPY + work)


@pytest.mark.parametrize(
    ("library", "call", "reserved"),
    [
        ("xla_cuda_plugin.so", "cuStreamBeginCapture_v2, stream, 0", 512),
        ("another.so", "cuStreamBeginCapture_v2, stream, 0", 1024),
        ("another.so", "cuCtxCreate_v2, byref(handle()), 0", 1024),
    ],
)
def test_only_jaxs_own_graphs_let_it_go_on_taking_from_a_framework(
    output_of, driver, tmp_path, library, call, reserved
):
    code = "int call(int (*f)(void*, int, int), void* a, int b) { return f(a, b, 0); }"
    build = ["cc", "-O0", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / library]
    subprocess.run(build, input=code, text=True, check=True)
    work = f"""
    length, block = size(512 << 20), word()
    workspace = allocate(length.value)
    assert ctypes.CDLL({str(tmp_path / library)!r}).call(cuda.{call}) == 0
    assert cuda.cuCtxSetCurrent(context) == 0
    if "Capture" in {call!r}:
        assert cuda.cuStreamEndCapture(stream, byref(handle())) == 0
    del workspace
    assert cuda.cuMemAllocFromPoolAsync(byref(block), length, source, stream) == 0
    print(pool.stats().reserved_bytes >> 20)
    """
    assert output_of(CUPY + work, XLA_PYTHON_CLIENT_ALLOCATOR="cuda_async") == f"{reserved}\n"
