import errno
import json
import os

import pytest

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors")

from comparing import assortment, check_same, describe, random_tensor, size_of
from safetensors import safe_open
from safetensors.torch import load_file, save, save_file

pytestmark = pytest.mark.usefixtures("no_descriptor_leaks")


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "model.safetensors"
    save_file(assortment("cpu"), path, {"format": "pt"})
    return path


@pytest.mark.parametrize("backend", ["mmap", "pread"])
def test_load_file_reads_across_tensors(hooks, path, backend):
    check_same(hooks, lambda: load_file(path, hooks.device, backend=backend))
    assert hooks.moved() == size_of(assortment("cpu")) and max(map(len, hooks.calls)) > 3


def test_a_packed_type_is_left_to_safetensors(hooks, path):
    packed = random_tensor((4, 8), torch.uint8).view(torch.float4_e2m1fn_x2)
    save_file({"packed": packed, "plain": torch.ones(5)}, path)
    check_same(hooks, lambda: load_file(path, hooks.device))
    assert hooks.moved() == 20


def test_safe_open_keeps_its_interface(hooks, path):
    def use():
        with safe_open(path, framework="pt", device=hooks.device) as file:
            assert isinstance(file, safe_open)
            return [
                (file.keys(), file.offset_keys(), file.metadata()),
                (file.get_tensor("large"), file.get_tensor(name="empty")),
                file.get_slice("int32")[2:4].clone(),
            ]

    check_same(hooks, use)
    assert hooks.calls == [[1031 * 1025 * 4]]
    with hooks:
        other = safe_open(path, "np")
        assert isinstance(other, safe_open) and type(other) is not safe_open


def test_misuse_gives_the_same_errors(hooks, path):
    def after_closing():
        with safe_open(path, "pt", hooks.device) as file:
            pass
        return file.get_tensor("large")

    for misuse in (
        after_closing,
        lambda: safe_open(path, "pt", hooks.device).get_tensor("absent"),
        lambda: safe_open(path, "pt", hooks.device).get_tensor("__metadata__"),
        lambda: safe_open(path, "pt", hooks.device).get_tensor([]),
        lambda: safe_open(path, "pt", hooks.device, colour=1),
        lambda: load_file(path, "cuda:99"),
        lambda: load_file(path, hooks.device, backend="other"),
        lambda: load_file(path.with_name("absent"), hooks.device),
        lambda: load_file(path.parent, hooks.device),
        lambda: load_file(None, hooks.device),
    ):
        check_same(hooks, misuse, raises=True)


@pytest.mark.parametrize(
    "lie",
    [
        {"data_offsets": [0, 12]},
        {"data_offsets": [4, 12]},
        {"data_offsets": [8, 2**64 - 1]},
        {"shape": [2**62, 8]},
        {"shape": [-1, -2]},
        {"dtype": "F33"},
    ],
)
def test_a_header_that_lies_gives_the_same_error(hooks, path, lie):
    entry = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}
    header = json.dumps({"a": entry, "b": entry | {"data_offsets": [8, 16]} | lie}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + bytes(16))
    check_same(hooks, lambda: load_file(path, hooks.device), raises=True)
    assert not hooks.calls


@pytest.mark.parametrize("size", [0, 5, 100, 10_000])
def test_a_truncated_file_gives_the_same_error(hooks, path, size):
    os.truncate(path, size)
    check_same(hooks, lambda: load_file(path, hooks.device), raises=True)


def test_an_open_file_outlives_its_name(hooks, path):
    expected = describe(load_file(path, hooks.device))
    with hooks, safe_open(path, "pt", hooks.device) as file:
        save_file({"large": torch.zeros(1031, 1025)}, path)
        assert describe(file.get_tensors()) == expected


def test_safetensors_reads_what_memlane_cannot(hooks, path):
    hooks.failure = OSError(errno.EIO, "a test")
    check_same(hooks, lambda: load_file(path, hooks.device))


def saved(tensors, path, *metadata):
    """With all else that is in the folder."""
    save_file(tensors, path, *metadata)
    return [(each.name, each.stat().st_mode, each.read_bytes()) for each in path.parent.iterdir()]


@pytest.mark.parametrize("metadata", [None, {}, {"a\n": "ü"}])
def test_save_file_writes_the_same_bytes(hooks, path, metadata):
    tensors = assortment(hooks.device)
    tensors |= {"host": torch.arange(5), "part": random_tensor((9, 4), device=hooks.device)[3:]}
    check_same(hooks, lambda: saved(tensors, path, metadata))
    assert hooks.moved() == size_of(tensors)


def test_unusual_saves_are_left_to_safetensors(hooks, path):
    waves = random_tensor((3,), torch.complex64, hooks.device)
    check_same(
        hooks, lambda: (saved({"a": waves.conj()}, path), saved({}, path), save({"a": waves}))
    )
    assert not hooks.calls


def test_bad_saves_give_the_same_errors_and_keep_the_old_file(hooks, path):
    before = path.read_bytes()
    square = torch.ones(4, 4, device=hooks.device)
    (path.parent / "folder").mkdir()
    for arguments in (
        ({"a": square, "b": square}, path),
        ({"a": square.t()}, path),
        ({"a": square.to_sparse()}, path),
        ({"a": square, "b": 1}, path),
        ({1: square}, path),
        ([square], path),
        ({"a": square}, path, {"a": 1}),
        ({"a": square}, path.parent / "absent" / "file"),
        ({"a": square}, path.parent / "folder"),
        ({"a": square}, None),
    ):
        check_same(hooks, lambda given=arguments: save_file(*given), raises=True)
    assert path.read_bytes() == before and len(list(path.parent.iterdir())) == 2


def test_safetensors_writes_what_memlane_cannot(hooks, path):
    hooks.failure = OSError(errno.ENOSPC, "a test")
    check_same(hooks, lambda: saved(assortment(hooks.device), path))
