"""memlane.safetensors by itself, with NumPy as the model."""

import asyncio
import contextlib
import gc
import os
import pty
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra import numpy as strategies

import memlane
from memlane import safetensors

CUBE = np.arange(4 * 5 * 6, dtype=np.int32).reshape(4, 5, 6)


def on_host(tensor):
    return np.from_dlpack(tensor, device="cpu")


@pytest.fixture(scope="module")
def cube_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("cube") / "cube.safetensors"
    safetensors.save({"cube": CUBE, "one": np.array(1.5)}, path, metadata={"by": "tést"})
    return path


@contextlib.contextmanager
def stalled_stream():
    stream, gate = memlane.Stream(memlane.Device.cpu()), threading.Event()
    stream.enqueue(lambda: gate.wait(20))
    try:
        yield stream
    finally:
        gate.set()


def test_the_header_alone(cube_file):
    checkpoint = safetensors.Checkpoint(cube_file)
    assert (checkpoint.files, checkpoint.metadata) == ([cube_file], {"by": "tést"})
    start = cube_file.stat().st_size - CUBE.nbytes
    assert list(checkpoint.tensors.values()) == [
        safetensors.TensorInfo("one", "F64", (), cube_file, start - 8, 8),
        safetensors.TensorInfo("cube", "I32", (4, 5, 6), cube_file, start, CUBE.nbytes),
    ]


def test_each_tensor_is_freed_on_its_own(cube_file, device):
    pool = memlane.Pool(device)
    tensors = safetensors.load(cube_file, pool=pool)
    assert (tensors["cube"].device(), tensors["cube"].name()) == (device, "cube")
    assert on_host(tensors["one"]) == 1.5 and pool.stats().live_bytes == CUBE.nbytes + 8
    del tensors["cube"]
    assert pool.stats().live_bytes == 8


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(strategies.basic_indices(CUBE.shape))
def test_slices_are_numpy_s(cube_file, key):
    def load():
        return safetensors.load(cube_file, names=["cube"], slices={"cube": key})

    parts = key if isinstance(key, tuple) else [key]
    if any(isinstance(each, slice) and (each.step or 1) < 0 for each in parts):
        with pytest.raises(ValueError, match="'cube'.*negative"):
            load()
    else:
        (tensor,) = load().values()
        np.testing.assert_array_equal(on_host(tensor), CUBE[key], strict=True)


def test_any_strides_are_saved(tmp_path, device):
    on_device = memlane.Tensor(CUBE.shape, CUBE.dtype, device)
    on_device.copy_from(CUBE)
    arrays = {
        "transposed": CUBE.T,
        "reversed": CUBE[::-1, :, ::-2],
        "repeated": np.broadcast_to(CUBE[0, 0], (3, 6)),
        "ten axes": np.arange(1024, dtype=np.uint16).reshape([2] * 10).T,
        "empty": CUBE[:, :0],
    }
    safetensors.save(arrays | {"own": on_device[1:, ::2, 3]}, tmp_path, max_shard_bytes=500)
    loaded = safetensors.load(tmp_path, device)
    for name, expected in (arrays | {"own": CUBE[1:, ::2, 3]}).items():
        np.testing.assert_array_equal(on_host(loaded[name]), expected, strict=True)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"names": ["other"]}, KeyError, "cube.safetensors.*other"),
        ({"names": "cube"}, TypeError, "collection"),
        ({"slices": {"other": 0}}, KeyError, "other"),
        ({"slices": {"cube": 4}}, IndexError, "'cube'.*outside"),
        ({"slices": {"one": 0}}, IndexError, "'one'.*too many"),
        ({"slices": {"cube": [0, 1]}}, TypeError, "'cube'"),
        ({"slices": {"cube": np.s_[..., 0, ...]}}, TypeError, "'cube'"),
    ],
)
def test_a_bad_choice_is_refused(cube_file, options, error, words):
    with pytest.raises(error, match=words):
        safetensors.load(cube_file, **options)


@pytest.mark.parametrize(
    ("value", "error"),
    [
        (1.5, TypeError),
        ((1, 2, 3), TypeError),
        (np.zeros(2, np.complex128), ValueError),
        (np.zeros(2, ">f4"), TypeError),
        (safetensors.Packed(b"12", "F6_E2M3", [4]), ValueError),
    ],
)
def test_a_bad_tensor_is_named(tmp_path, value, error):
    with pytest.raises(error, match="tensor 'bad'"):
        safetensors.save({"good": CUBE, "bad": value}, tmp_path / "file")
    assert os.listdir(tmp_path) == []


def test_bad_files_raise_python_s_errors(cube_file, tmp_path):
    with pytest.raises(FileNotFoundError, match="none"):
        safetensors.load(tmp_path / "none")
    (tmp_path / "short").write_bytes(cube_file.read_bytes()[:-1])
    with pytest.raises(ValueError, match="short': tensor 'cube'.*truncated"):
        safetensors.load(tmp_path / "short")


def test_tasks_hold_their_arrays_and_can_be_cancelled_or_awaited(cube_file, tmp_path):
    with stalled_stream() as stream:
        _, cancelled = safetensors.load_async(cube_file, stream=stream)
        assert cancelled.cancel()
        with pytest.raises(memlane.Cancelled):
            cancelled.wait()
        tensors, loading = safetensors.load_async(cube_file, stream=stream)
        array = CUBE + 1
        saving = safetensors.save_async(tensors | {"more": array}, tmp_path / "file")
        alive = weakref.ref(array)
        del array
        gc.collect()
        assert alive() is not None and not saving.ready() and loading.bytes_done() == 0
    np.testing.assert_array_equal(np.from_dlpack(tensors["cube"]), CUBE)  # The export waits.
    asyncio.run(asyncio.wait_for(saving, 20))
    assert saving.bytes_done() == saving.size_bytes() == 2 * CUBE.nbytes + 8
    saved = safetensors.load(tmp_path / "file", "cpu")
    np.testing.assert_array_equal(on_host(saved["more"]) - 1, on_host(saved["cube"]))


SLOW_SAVE = """
import sys, threading, memlane.safetensors
stream, gate = memlane.Stream(memlane.Device.cpu()), threading.Event()
stream.enqueue(gate.wait)
try:
    memlane.safetensors.save({"w": b"1234"}, sys.argv[1], stream=stream)
except KeyboardInterrupt:
    print("interrupted")
gate.set()
stream.synchronize()
"""


@pytest.mark.timeout(60)
def test_a_terminal_shows_a_bar_and_ctrl_c_keeps_the_old_file(tmp_path):
    path = tmp_path / "[red]\x1b[2J"
    path.write_bytes(b"old")
    terminal, its_end = pty.openpty()
    with subprocess.Popen(
        [sys.executable, "-c", SLOW_SAVE, path],
        stdout=subprocess.PIPE,
        stderr=its_end,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "200", "TTY_COMPATIBLE": "1"},
    ) as program:
        os.close(its_end)
        shown = b""
        while b"0/4 bytes" not in shown:
            shown += os.read(terminal, 4096)
        program.send_signal(2)
        assert program.communicate()[0] == b"interrupted\n"
    os.close(terminal)
    assert rb"Saving '[red]\x1b[2J'" in shown
    assert (os.listdir(tmp_path), path.read_bytes()) == ([path.name], b"old")


def test_exit_waits_for_a_save(tmp_path):
    code = "import sys, memlane.safetensors as s; s.save_async({'w': bytes(9 << 20)}, sys.argv[1])"
    subprocess.run([sys.executable, "-c", code, tmp_path / "file"], check=True)
    assert safetensors.Checkpoint(tmp_path / "file").tensors["w"].size_bytes == 9 << 20
