"""Memory with known contents."""

import random
import time

import numpy as np

import memlane

MIB = 1 << 20


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def buffer_of(contents, device, **options):
    buffer = memlane.DeviceMemory(len(contents), device, **options)
    buffer.copy_from_host(contents)
    return buffer


def tensor_of(array, device, **options):
    tensor = memlane.Tensor(array.shape, array.dtype, device, **options)
    tensor.copy_from(array)
    return tensor


def values_of(tensor):
    return np.frombuffer(bytes(tensor), tensor.dtype.name).reshape(tensor.shape)


def eventually(condition):
    """For what another thread brings about, with nothing to wait on."""
    deadline = time.monotonic() + 10
    while not condition() and time.monotonic() < deadline:
        memlane.Device.cpu().default_stream().synchronize()
        time.sleep(0.001)
    return condition()
