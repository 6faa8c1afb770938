"""RMM's resource, called through RMM."""

import sys

import pytest
from own_process import in_own_process, needs, on_cpu_and_gpu
from rigs import BLOCK, LIMIT, check_not_overwritten, make_rig, write_late

import memlane

pytestmark = needs("rmm")


class Handle:
    def __init__(self, number):
        self.number = number

    def __cuda_stream__(self):
        return 0, self.number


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
    from rmm.pylibrmm.stream import Stream

    rig = make_rig(where)
    memlane.rmm.install()
    resource = rmm.mr.get_per_device_resource(0)
    first, second = rig.create_stream(), rig.create_stream()

    address = resource.allocate(BLOCK, Stream(Handle(first)))
    write_late(rig, address, first)
    resource.deallocate(address, BLOCK, Stream(Handle(first)))
    address = resource.allocate(BLOCK, Stream(Handle(second)))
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
