"""The `gpu` marker, and the fixtures that every folder of tests may use."""

import functools
import os
import signal

import pytest

import memlane

# JAX would otherwise take most of the GPU for itself.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@functools.cache
def _why_no_gpu():
    try:
        memlane.Device.cuda(0)
    except (memlane.DeviceUnavailable, ValueError) as error:
        return str(error)
    return None


def pytest_configure(config):
    # A shell starts a background job with Ctrl-C ignored, and its children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "gpu: needs a CUDA device, and is skipped without one")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and _why_no_gpu():
        pytest.skip(f"needs a GPU: {_why_no_gpu()}")


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def device(request):
    return memlane.Device.parse(request.param)
