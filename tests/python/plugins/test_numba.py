"""Numba's memory manager, under Numba's own contexts and pointers."""

import gc
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
from own_process import in_own_process, needs, on_cpu_and_gpu
from rigs import BLOCK, LIMIT, MIB, check_not_overwritten, make_rig, write_late

import memlane

pytestmark = needs("numba_cuda")


def start(where):
    from numba import cuda
    from numba.cuda.cudadrv import driver

    rig = make_rig(where)
    memlane.numba.install()
    if where == "gpu":
        return cuda, rig, cuda.current_context()

    driver._logger = driver.make_logger()
    vars(driver.driver).update(
        cuCtxPushCurrent=lambda _: None,
        cuCtxPopCurrent=lambda: None,
        cuCtxSynchronize=rig.synchronize,
        cuMemGetInfo=lambda: (60 << 30, 80 << 30),
    )
    device = driver.Device.__new__(driver.Device)
    device.id = 0
    device.primary_context = driver.Context(device, None)
    device.primary_context.prepare_for_use()
    return cuda, rig, device.primary_context


@in_own_process()
def test_install_is_idempotent_and_refuses_when_it_cannot_work():
    assert not memlane.numba.is_installed()
    assert "numba" not in sys.modules
    from numba.cuda.cudadrv import driver

    driver.USE_NV_BINDING = False
    with pytest.raises(RuntimeError, match="numba-cuda"):
        memlane.numba.install()
    driver.USE_NV_BINDING = True

    driver.driver.devices[0] = types.SimpleNamespace(primary_context=object())
    with pytest.raises(RuntimeError, match="too late"):
        memlane.numba.install()
    driver.driver.devices.clear()

    driver.set_memory_manager(type("Theirs", (driver.NumbaCUDAMemoryManager,), {}))
    with pytest.raises(RuntimeError, match="another memory manager, Theirs"):
        memlane.numba.install()
    assert not memlane.numba.is_installed()

    driver.set_memory_manager(driver.NumbaCUDAMemoryManager)
    memlane.numba.install()
    memlane.numba.install()
    assert memlane.numba.is_installed()
    assert driver.driver.pid is None  # Numba sets it when it starts CUDA.


@in_own_process(NUMBA_ENABLE_CUDASIM="1")
def test_the_simulator_is_left_alone():
    memlane.numba.install()
    assert not memlane.numba.is_installed()


@on_cpu_and_gpu
@in_own_process(MEMLANE_LIMIT=LIMIT)
def test_a_freed_block_waits_for_every_stream(where):
    cuda, rig, context = start(where)
    first, second = rig.create_stream(), rig.create_stream()
    gc.disable()

    cycle = [context.memalloc(BLOCK)]
    cycle.append(cycle)
    write_late(rig, cycle[0].device_pointer_value, first)
    del cycle
    held = [context.memalloc(BLOCK)]
    check_not_overwritten(rig, held[0].device_pointer_value, second)

    with pytest.raises(cuda.cudadrv.driver.CudaAPIError, match="OUT_OF_MEMORY.*limit"):
        context.memalloc(BLOCK)

    # On a thread with no context.
    write_late(rig, held[0].device_pointer_value, first)
    with ThreadPoolExecutor(1) as other:
        other.submit(held.clear).result()
        other.submit(context.memory_manager.deallocations.clear).result()
    check_not_overwritten(rig, rig.device.pool().allocate(BLOCK), second)


@on_cpu_and_gpu
@in_own_process()
def test_frees_are_put_off_within_bounds_and_a_reset_frees_all(where):
    _, rig, context = start(where)
    pool = rig.device.pool()
    with context.defer_cleanup():
        freed = context.memalloc(300 * MIB).device_pointer_value
        assert context.memalloc(300 * MIB).device_pointer_value != freed
    context.memalloc(1)
    for _ in range(4):
        context.memalloc(300 * MIB)
    assert pool.stats().live_bytes == 0
    assert pool.stats().peak_reserved_bytes < 700 * MIB

    for _ in range(2):
        held = context.memalloc(BLOCK)
        check_not_overwritten(rig, held.device_pointer_value, 0)
        context.device.reset()
        assert (pool.stats().live_bytes, pool.stats().reserved_bytes) == (0, 0)


@pytest.mark.gpu
@in_own_process()
def test_arrays_work_before_and_after_close():
    import numpy

    cuda, rig, _ = start("gpu")
    expected = numpy.arange(1 << 20, dtype="int32")
    for _ in range(3):
        stream = cuda.stream()
        array = cuda.to_device(expected, stream=stream)
        assert rig.device.pool().owns(array.__cuda_array_interface__["data"][0])
        stream.synchronize()
        assert (array[1000:].copy_to_host() == expected[1000:]).all()
        with pytest.raises(cuda.cudadrv.driver.CudaAPIError, match="MEMLANE_MOVE_PAGES=0"):
            array.get_ipc_handle()
        cuda.close()
        assert rig.device.pool().stats().live_bytes == 0
    sys.kept_until_exit = cuda.to_device(expected)


def read_shared(handle):
    with handle as array:
        return array.copy_to_host().tolist()


@pytest.mark.gpu
@in_own_process(MEMLANE_MOVE_PAGES="0")
def test_ipc_works_when_pages_stay_put():
    import multiprocessing

    import numpy

    cuda, _, _ = start("gpu")
    arrays = [cuda.to_device(numpy.full(100, value)) for value in range(2)]
    cuda.synchronize()
    with multiprocessing.get_context("spawn").Pool(1) as other:
        assert other.apply_async(read_shared, [arrays[1].get_ipc_handle()]).get(60) == [1] * 100
