"""Real kernels that write past their arrays."""

import os

import pytest
from own_process import in_own_process, needs

import memlane

pytestmark = [needs("cupy"), pytest.mark.gpu]


def write_one_byte_past(size):
    import cupy

    memlane.cupy.install()
    source = 'extern "C" __global__ void put(char* bytes, int at) { bytes[at] = 1; }'
    with memlane.scope("kernel"):
        array = cupy.zeros(size, dtype=cupy.uint8)
    cupy.RawKernel(source, "put")((1,), (1,), (array, cupy.int32(size)))
    return array


@in_own_process(MEMLANE_GUARD="1", MEMLANE_CALL_SITES="1")
def test_an_overrun_of_one_byte_is_reported():
    printed = os.dup(2)
    os.dup2(1, 2)  # Each fault is printed too, which here is no failure.
    write_one_byte_past(1001).get()
    write_one_byte_past(1024)
    faults = memlane.Device.cuda(0).pool().check_guards()
    os.dup2(printed, 2)
    assert sorted(fault.rsplit(" ", 1)[1] for fault in faults) == ["1001", "1024"]
    assert f"in scope 'kernel' from {__file__}:" in faults[0]


@in_own_process(MEMLANE_GUARD="strict")
def test_the_guilty_kernel_faults_in_strict_mode():
    import cupy

    array = write_one_byte_past(1024)
    with pytest.raises(RuntimeError, match="(?i)illegal"):
        cupy.cuda.runtime.deviceSynchronize()
    del array
    os._exit(0)  # CuPy would complain of the failed device as it unloads the kernel.
