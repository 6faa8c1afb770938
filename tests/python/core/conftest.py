import contextlib
import gc
import subprocess
import sys
import textwrap
import threading

import cuda_driver
import pytest

import memlane

# A stall ends by itself after this long, so that a broken test fails and does not hang.
LONGEST_STALL_SECONDS = 20


@pytest.fixture
def gpu():
    return memlane.Device.cuda(0)


@pytest.fixture
def stalled():
    """`with stalled(stream):` holds back what is queued on the stream within the block."""

    @contextlib.contextmanager
    def stall(stream):
        if stream.device().type() == memlane.DeviceType.cpu:
            gate = threading.Event()
            stream.enqueue(gate.wait)
            release = gate.set
        else:
            gc.collect()  # Freeing another test's garbage may wait for the whole GPU.
            release = cuda_driver.stall(stream.native())
        watchdog = threading.Timer(LONGEST_STALL_SECONDS, release)
        watchdog.start()
        try:
            yield
            assert watchdog.is_alive(), "a call waited for the stalled stream"
        finally:
            watchdog.cancel()
            release()

    return stall


@pytest.fixture
def program(device):
    """Runs code in a new interpreter, where `device` and the usual modules are defined."""

    def run(code, *, status=0):
        prelude = "import gc, os, signal, sys, threading, time, memlane\n"
        prelude += f"device = memlane.Device({str(device)!r})\n"
        ended = subprocess.run(
            [sys.executable, "-W", "ignore", "-c", prelude + textwrap.dedent(code)],
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )
        assert (ended.returncode, ended.stderr) == (status, "")
        return ended.stdout.strip()

    return run
