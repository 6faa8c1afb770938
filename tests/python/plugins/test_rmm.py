"""RMM's resource, called through RMM."""

import ctypes
import importlib.util
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import pytest
from own_process import in_own_process, on_cpu_and_gpu
from rigs import BLOCK, LIMIT, check_not_overwritten, make_rig, write_late

import memlane

RELEASES = sorted(path.parent for path in Path(__file__).parents[3].glob(".cache/rmm/*/rmm"))
RELEASES = RELEASES or [None] * bool(importlib.util.find_spec("rmm"))
BUILD = "from memlane._frameworks import rmm_resource; rmm_resource.build()"

# As a library does that joins its threads without letting go of the GIL.
JOINS_A_THREAD = """
#include <thread>
#if __has_include(<rmm/mr/per_device_resource.hpp>)
#include <rmm/mr/per_device_resource.hpp>
#else
#include <rmm/mr/device/per_device_resource.hpp>
#endif
#include <rmm/error.hpp>

// Gives 1 for a block, and 2 for RMM's own error.
extern "C" int allocate_on_a_thread(std::size_t bytes) {
  int outcome = 0;
  std::thread([&] {
    try {
      const rmm::cuda_device_id gpu(0);
#if RMM_VERSION_MAJOR < 26
      auto* resource = rmm::mr::get_per_device_resource(gpu);
      resource->deallocate(resource->allocate(bytes), bytes);
#else
      auto resource = rmm::mr::get_per_device_resource_ref(gpu);
      const cuda::stream_ref stream{cudaStream_t{}};
      resource.deallocate(stream, resource.allocate(stream, bytes, 256), bytes, 256);
#endif
      outcome = 1;
    } catch (const rmm::out_of_memory&) {
      outcome = 2;
    }
  }).join();
  return outcome;
}
"""


@pytest.fixture(autouse=True, params=RELEASES, ids=lambda folder: folder and folder.name)
def release(request, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("MEMLANE_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "rmm"))
    if request.param:
        monkeypatch.setenv("PYTHONPATH", str(request.param), prepend=os.pathsep)
    subprocess.run([sys.executable, "-c", BUILD], check=True)


class Handle:
    def __init__(self, number):
        self.number = number

    def __cuda_stream__(self):
        return 0, self.number


def rmm_stream(number):
    from rmm.pylibrmm.stream import Stream

    if hasattr(Stream, "__cuda_stream__"):
        return Stream(Handle(number))
    return Stream(importlib.import_module("cupy").cuda.ExternalStream(number))


@in_own_process()
def test_install_is_idempotent_and_does_not_start_cuda():
    from memlane import _plugins

    assert not memlane.rmm.is_installed()
    assert "rmm" not in sys.modules
    memlane.rmm.install()
    import rmm

    resource = rmm.mr.get_per_device_resource(0)
    memlane.rmm.install()
    assert memlane.rmm.is_installed()
    assert rmm.mr.get_per_device_resource(0) is resource
    assert _plugins.started_gpus() == []
    rmm.mr.set_per_device_resource(1, rmm.mr.CudaMemoryResource())
    assert not memlane.rmm.is_installed()


@on_cpu_and_gpu
@in_own_process(MEMLANE_LIMIT=LIMIT)
def test_a_freed_block_waits_for_its_stream(where):
    import rmm

    rig = make_rig(where)
    memlane.rmm.install()
    resource = rmm.mr.get_per_device_resource(0)
    first, second = rig.create_stream(), rig.create_stream()

    address = resource.allocate(BLOCK, rmm_stream(first))
    write_late(rig, address, first)
    resource.deallocate(address, BLOCK, rmm_stream(first))
    address = resource.allocate(BLOCK, rmm_stream(second))
    check_not_overwritten(rig, address, second)

    with pytest.raises(MemoryError, match="out of memory"):
        resource.allocate(BLOCK)
    resource.deallocate(address, BLOCK)
    resource.deallocate(resource.allocate(0), 0)
    assert rig.device.pool().stats().live_bytes == 0

    if where == "gpu":
        sys.kept_until_exit = buffer = rmm.DeviceBuffer.to_device(b"through RMM")
        assert rig.device.pool().owns(buffer.ptr)
        assert buffer.tobytes() == b"through RMM"


@on_cpu_and_gpu
@in_own_process(MEMLANE_LIMIT=LIMIT)
def test_under_memlane_run_a_free_waits_for_every_stream(where):
    import rmm

    rig = make_rig(where)
    assert memlane.rmm._try_install() is None and memlane.rmm.is_installed()
    resource = rmm.mr.get_per_device_resource(0)
    own, other = rig.create_stream(), rig.create_stream()

    address = resource.allocate(BLOCK, rmm_stream(own))
    write_late(rig, address, other)
    resource.deallocate(address, BLOCK, rmm_stream(own))
    check_not_overwritten(rig, resource.allocate(BLOCK, rmm_stream(own)), own)


@in_own_process(MEMLANE_LIMIT=LIMIT)
def test_a_thread_allocates_while_another_holds_the_gil():
    from memlane._frameworks import rmm_resource, toolchain

    pool = make_rig("cpu").device.pool()
    memlane.rmm.install()
    recipe = rmm_resource._recipe()
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(folder, "joins.cpp"), Path(folder, "joins.so")
        source.write_text(JOINS_A_THREAD)
        flags = [*recipe.compile_flags, "-O0", source, *recipe.link_flags, "-o", library]
        subprocess.run([*toolchain.find_compiler(), *flags], check=True)
        # Its other references, to the CUDA runtime, are never called.
        allocate = ctypes.PyDLL(library, mode=os.RTLD_LAZY).allocate_on_a_thread
    assert [allocate(ctypes.c_size_t(size)) for size in (BLOCK, 2 * BLOCK)] == [1, 2]
    assert (pool.stats().peak_live_bytes, pool.stats().live_bytes) == (BLOCK, 0)


@in_own_process(CXX="no-such-compiler", MEMLANE_CACHE_DIR=os.devnull)
def test_without_a_compiler_rmm_keeps_its_resources_and_there_is_one_warning():
    import rmm

    rmm.mr.set_per_device_resource(0, own := rmm.mr.CudaMemoryResource())
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        memlane.rmm.install()
        memlane.rmm.install()
    assert ["no-such-compiler" in str(each.message) for each in seen] == [True]
    assert not memlane.rmm.is_installed() and rmm.mr.get_per_device_resource(0) is own
