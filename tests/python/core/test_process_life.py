"""Ctrl-C, exit and fork, each in an interpreter of its own."""

import subprocess
import sys
import textwrap

import pytest

STALLED = """
gate, held = threading.Event(), memlane.Stream("cpu")
held.enqueue(gate.wait)
"""


@pytest.fixture
def stalled_program(program):
    """As `program`, with a CPU stream, `held`, that stands still until `gate` is set."""
    return lambda code, **options: program(STALLED + textwrap.dedent(code), **options)


def test_ctrl_c_ends_every_wait(stalled_program):
    output = stalled_program("""
        import numpy
        buffer = memlane.DeviceMemory(4, device)
        buffer.fill(1)
        on_held = memlane.DeviceMemory(4, stream=held)
        task = on_held.fill_async(0)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for wait in (
            held.synchronize,
            held.record().synchronize,
            task.wait,
            lambda: task.wait_for(100),
            lambda: memoryview(on_held),
            lambda: numpy.asarray(on_held),
            on_held.copy,
            lambda: buffer.fill(2, stream=held),
            lambda: buffer.copy_from_host(b"late", stream=held),
        ):
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            try:
                wait()
            except KeyboardInterrupt:
                print("interrupted")
        gate.set()
        held.synchronize()
        print(bytes(buffer).hex(), task.status().name)
    """)
    assert output.split() == ["interrupted"] * 9 + ["01010101", "completed"]


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda:0"])
def test_ctrl_c_cancels_an_async_call_that_blocks(stalled_program):
    output = stalled_program("""
        buffer = memlane.DeviceMemory(4, device)
        buffer.fill(1)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        try:
            buffer.copy_from_host_async(b"late", stream=held)
        except KeyboardInterrupt:
            print("interrupted")
        gate.set()
        held.synchronize()
        print(bytes(buffer).hex())
    """)
    assert output.split() == ["interrupted", "01010101"]


def test_dropping_a_pool_waits_without_the_gil(stalled_program):
    output = stalled_program("""
        pool = memlane.Pool("cpu")
        buffer = memlane.DeviceMemory(4, pool=pool, stream=held)
        threading.Timer(0.05, gate.set).start()
        del pool, buffer
        pool = memlane.Pool("cpu")
        held.enqueue(lambda: time.sleep(0.05))
        pool.deallocate(pool.allocate(4, held), held)
        del pool
        print("done")
    """)
    assert output == "done"


def test_exit_abandons_what_is_in_flight(stalled_program):
    stalled_program(
        """
        pool = memlane.Pool(device, on_out_of_memory=print)
        buffer = memlane.DeviceMemory(1 << 24, pool=pool)
        for _ in range(10):
            buffer.copy_to_host_async(bytearray(1 << 24)).then(lambda task: time.sleep(0.001))
        stuck = memlane.DeviceMemory(4, pool=memlane.Pool("cpu"), stream=held)
        stuck.fill_async(1)
        capsule = memlane.DeviceMemory(4, pool=pool).__dlpack__()
        sys.exit(3)
        """,
        status=3,
    )


def test_exit_with_daemon_threads_inside_the_library(program):
    program("""
        class Producer:
            def __dlpack_device__(self):
                time.sleep(0.0001)
                return 1, 0
            def __dlpack__(self, **options):
                return memlane.DeviceMemory(8, "cpu").__dlpack__(**options)

        def work(step):
            while True:
                step()

        class Slow:
            def __index__(self):
                time.sleep(0.0001)
                return 8
            @property
            def __dlpack__(self):
                time.sleep(0.0001)
                return Producer().__dlpack__
            __dlpack_device__ = Producer.__dlpack_device__

        stream = memlane.Stream("cpu")
        for step in (
            lambda: memlane.DeviceMemory(Slow(), "cpu"),
            lambda: memlane.as_tensor(Slow()),
            lambda: bytes(memlane.DeviceMemory(1 << 16, device)),
            lambda: memlane.from_dlpack(Producer()),
            lambda: memoryview(memlane.DeviceMemory(8, "cpu")),
            lambda: (stream.enqueue(lambda: time.sleep(0.0001)), stream.synchronize()),
        ):
            threading.Thread(target=work, args=[step], daemon=True).start()
        time.sleep(0.1)
    """)


def test_exit_finishes_writing_files(program, tmp_path):
    path = tmp_path / "saved"
    program(f"""
        buffer, late = memlane.DeviceMemory(1 << 20, device), memlane.Stream("cpu")
        buffer.fill(7)
        late.enqueue(lambda: time.sleep(0.1))
        buffer.copy_to_file_async({str(path)!r}, stream=late, background=True)
    """)
    assert path.read_bytes() == b"\7" * (1 << 20)


def test_an_earlier_exit_handler_may_still_await():
    code = """
        import asyncio, atexit, time

        async def save():
            stream = memlane.Stream("cpu")
            stream.enqueue(lambda: time.sleep(0.02))
            await memlane.DeviceMemory(4, stream=stream).fill_async(1)
            print("saved")

        atexit.register(lambda: asyncio.run(save()))
        import memlane
    """
    command = [sys.executable, "-c", textwrap.dedent(code)]
    assert subprocess.check_output(command, timeout=30) == b"saved\n"


def test_a_deleter_may_run_after_python_has_gone(program):
    program("""
        import ctypes
        capsule = memlane.as_tensor(bytearray(8)).__dlpack__(max_version=(1, 0))
        api, held, used = ctypes.pythonapi, ctypes.py_object(capsule), b"used_dltensor_versioned"
        api.PyCapsule_GetPointer.restype = ctypes.c_void_p
        managed = api.PyCapsule_GetPointer(held, b"dltensor_versioned")
        api.Py_IncRef(ctypes.py_object(used))
        api.PyCapsule_SetName(held, used)
        deleter = ctypes.c_void_p.from_address(managed + 16)
        assert ctypes.CDLL(None)["__cxa_atexit"](deleter, ctypes.c_void_p(managed), None) == 0
    """)


def test_a_forked_child_has_the_cpu_and_not_the_gpu(stalled_program, device):
    output = stalled_program("""
        host = memlane.DeviceMemory(4, "cpu")
        host.copy_from_host(b"mine")
        pinned = memlane.DeviceMemory(4, device, kind=memlane.MemoryKind.pinned)
        task = memlane.DeviceMemory(4, stream=held).fill_async(0)
        child = os.fork()
        if child == 0:
            host.fill_async(ord("c"), 2).then(lambda ended: None).wait()
            held.synchronize()
            print(bytes(host).decode(), task.status().name)
            try:
                print(len(memoryview(pinned).tobytes()))
            except memlane.DeviceUnavailable:
                print("unavailable")
            del pinned, task
            sys.exit(0)
        print(os.waitpid(child, 0)[1], bytes(host).decode())
    """)
    pinned = "4" if str(device) == "cpu" else "unavailable"
    assert output.split() == ["micc", "failed", pinned, "0", "mine"]


def test_a_forked_child_reads_an_array_that_was_exported_from_pinned_memory(program):
    output = program("""
        buffer = memlane.DeviceMemory(4096, device, kind=memlane.MemoryKind.pinned)
        buffer.fill(7)
        exported = memoryview(buffer)
        if os.fork() == 0:
            os._exit(exported[4095])
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """)
    assert output == "7"
