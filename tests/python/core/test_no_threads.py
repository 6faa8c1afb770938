"""What tasks do in a process that can start no more threads."""

import pytest

# A default stack that no address space can hold makes every later `pthread_create` fail.
STALLED_AND_OUT_OF_THREADS = """
import asyncio, ctypes, numpy

def refuse_threads():
    libc = ctypes.CDLL(None)
    attributes = ctypes.create_string_buffer(128)
    assert libc.pthread_attr_init(attributes) == 0
    assert libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(1 << 60)) == 0
    assert libc.pthread_setattr_default_np(attributes) == 0

source = memlane.DeviceMemory(4096, device)
source.fill(7)
array = numpy.zeros(4096, numpy.uint8)
destination = memlane.from_dlpack(array)
stream = memlane.Stream(memlane.Device.cpu())
gate = threading.Event()
stream.enqueue(gate.wait)
"""


def test_a_task_can_still_be_awaited(program):
    code = """
async def main():
    task = source.copy_into_async(destination, stream=stream, background=True)
    refuse_threads()
    asyncio.get_running_loop().call_later(0.02, gate.set)
    await task
    print(set(array.tolist()))

try:
    asyncio.run(main())
finally:
    gate.set()
"""
    assert program(STALLED_AND_OUT_OF_THREADS + code) == "{7}"


@pytest.mark.parametrize("device", ["cuda:0"])
@pytest.mark.gpu
def test_a_copy_that_cannot_hold_its_pin_raises_and_writes_nothing(program):
    code = """
pin = memlane.ScopedPin(array, device)
refuse_threads()
try:
    source.copy_into_async(destination, stream=stream, background=True)
except RuntimeError:
    print("raised")
gate.set()
stream.synchronize()
print(set(array.tolist()))
"""
    assert program(STALLED_AND_OUT_OF_THREADS + code).split() == ["raised", "{0}"]
