"""Streams that can be stalled, and fills and reads at bare addresses, on a GPU or on the CPU."""

import ctypes
import time

import memlane

MIB = 1 << 20
# Two blocks never fit under the limit, so the second must take the first one's memory.
LIMIT = "64MiB"
BLOCK = 48 * MIB
STALL_SECONDS = 0.15


class CpuRig:
    def __init__(self):
        from memlane import _plugins

        self.device = memlane.Device.cpu()
        _plugins.open_as(0, self.device)
        self._streams = dict.fromkeys((0, 1, 2), self.device.default_stream())
        self.destroyed = []

    def create_stream(self):
        stream = memlane.Stream(self.device)
        self._streams[stream.native()] = stream
        return stream.native()

    def destroy_stream(self, handle):
        self.destroyed.append(handle)

    def stall(self, handle):
        self._streams[handle].enqueue(lambda: time.sleep(STALL_SECONDS))

    def fill(self, address, value, size, handle):
        self._streams[handle].enqueue(lambda: ctypes.memset(address, value, size))

    def copy(self, to, source, size, handle):
        self._streams[handle].enqueue(lambda: ctypes.memmove(to, source, size))

    def synchronize(self):
        for stream in list(self._streams.values()):
            stream.synchronize()

    def read(self, address, size):
        self.synchronize()
        return ctypes.string_at(address, size)


_STALL_KERNEL = b"""
.version 7.0
.target sm_70
.address_size 64
.visible .entry stall() {
  .reg .u64 %%now, %%end;
  .reg .pred %%early;
  mov.u64 %%end, %%globaltimer;
  add.u64 %%end, %%end, %d;
AGAIN:
  mov.u64 %%now, %%globaltimer;
  setp.lt.u64 %%early, %%now, %%end;
  @%%early bra AGAIN;
  ret;
}
""" % int(STALL_SECONDS * 1e9)


class GpuRig:
    def __init__(self):
        self.device = memlane.Device.cuda(0)
        self._driver = ctypes.CDLL("libcuda.so.1")
        self._context, module, self._kernel = (ctypes.c_void_p() for _ in range(3))
        assert self._driver.cuDevicePrimaryCtxRetain(ctypes.byref(self._context), 0) == 0
        self._call("cuModuleLoadData", ctypes.byref(module), _STALL_KERNEL)
        self._call("cuModuleGetFunction", ctypes.byref(self._kernel), module, b"stall")

    def _call(self, name, *arguments):
        wide = [ctypes.c_size_t(each) if isinstance(each, int) else each for each in arguments]
        assert self._driver.cuCtxPushCurrent_v2(self._context) == 0
        result = getattr(self._driver, name)(*wide)
        self._driver.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))
        assert result == 0, f"{name} gave {result}"

    def create_stream(self):
        stream = ctypes.c_void_p()
        self._call("cuStreamCreate", ctypes.byref(stream), 1)  # Non-blocking.
        return stream.value

    def destroy_stream(self, handle):
        self._call("cuStreamDestroy_v2", handle)

    def stall(self, handle):
        self._call("cuLaunchKernel", self._kernel, 1, 1, 1, 1, 1, 1, 0, handle, None, None)

    def fill(self, address, value, size, handle):
        self._call("cuMemsetD8Async", address, value, size, handle)

    def copy(self, to, source, size, handle):
        self._call("cuMemcpyAsync", to, source, size, handle)

    def synchronize(self):
        self._call("cuCtxSynchronize")

    def read(self, address, size):
        self.synchronize()
        host = ctypes.create_string_buffer(size)
        self._call("cuMemcpy", host, address, size)
        return host.raw


def make_rig(where):
    return GpuRig() if where == "gpu" else CpuRig()


def write_late(rig, address, handle):
    """Work that is still to come when the block is freed."""
    rig.stall(handle)
    rig.fill(address, 1, BLOCK, handle)


def check_not_overwritten(rig, address, handle):
    rig.fill(address, 2, BLOCK, handle)
    assert rig.read(address, BLOCK).count(2) == BLOCK
