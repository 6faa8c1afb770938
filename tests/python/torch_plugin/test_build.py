import os
import shutil
import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")
plugin = pytest.importorskip("memlane.torch")

pytestmark = pytest.mark.skipif(torch.version.cuda is None, reason="needs a CUDA build of PyTorch")


def compiler(folder, body):
    script = folder / "compiler"
    script.write_text(f"#!/bin/sh\n{body}\n")
    script.chmod(0o755)
    return str(script)


def test_many_processes_share_one_build_that_then_needs_no_compiler(tmp_path, monkeypatch):
    log = tmp_path / "calls"
    real = shutil.which(os.environ.get("CXX", "c++"))
    monkeypatch.setenv("CXX", compiler(tmp_path, f'echo "$*" >>"{log}"; exec {real} "$@" -O0'))
    monkeypatch.setenv("MEMLANE_CACHE_DIR", str(tmp_path / "a cache"))
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "backend:native")
    program = """
import os, torch, memlane.torch as plugin
children = os.fork(), os.fork()
extension = plugin._load()
def compute():
    square = torch.arange(4.0).view(2, 2)
    product = torch.addmm(square, square, square.T, beta=2, alpha=3).sub_(square, alpha=5)
    product.grad = square
    torch.optim.AdamW([product], fused=True).step()
    return torch.conv1d(product.copy_(product.T + 1)[None], square[..., None], stride=2).tolist()
wanted = compute()
for part in ("allocator", "copies", "pinned", "streaming"):
    plugin._install_part(extension, part)
plugin._spilling.observe(extension)
table = torch.nn.Embedding.from_pretrained(torch.eye(2), freeze=False)
(table(torch.tensor([1, 1])) @ torch.ones(2, 3)).sum().backward()
assert table.weight.grad.tolist() == [[0, 0], [6, 6]]
assert compute() == wanted
assert torch.ops.memlane.latest_nodes(0) == []
assert torch.cuda.get_allocator_backend() == "memlane"
torch._C._accelerator_setAllocatorSettings("pinned_num_register_threads:2")
assert torch._C._dispatch_has_kernel_for_dispatch_key("aten::copy_", "CUDA")
os.write(1, b"loaded ")
os._exit(0)
"""
    ran = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=False
    )
    assert ran.stdout.split() == ["loaded"] * 4, ran.stderr
    assert log.read_text().count("-shared") == 1

    monkeypatch.setenv("CXX", "no-such-compiler")
    assert plugin.build().is_relative_to(tmp_path / "a cache")


@pytest.fixture
def prebuilt(tmp_path, monkeypatch):
    """A wheel's plug-in for one build of PyTorch, which is the installed one, and no compiler."""
    file = tmp_path / "prebuilt/2.9.1+cu128-0123456789ab/memlane_torch.so"
    file.parent.mkdir(parents=True)
    file.touch()
    monkeypatch.setattr(plugin._build, "_PREBUILT", tmp_path / "prebuilt")
    monkeypatch.setattr(torch, "__version__", "2.9.1+cu128")
    monkeypatch.setattr(torch.version, "git_version", "0123456789abcdef")
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("MEMLANE_CACHE_DIR", str(tmp_path / "cache"))
    return file


def test_a_prebuilt_plugin_needs_no_compiler_and_no_cache(prebuilt, tmp_path):
    assert plugin.build() == prebuilt
    assert not (tmp_path / "cache").exists()


@pytest.mark.usefixtures("prebuilt")
@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (torch, "__version__", "2.9.1+cu130"),
        (torch, "__version__", "2.9.1"),
        (torch, "__version__", "2.9.0+cu128"),
        (torch.version, "git_version", "fedcba9876543210"),
    ],
)
def test_any_other_build_of_pytorch_is_compiled_for(monkeypatch, owner, name, value):
    monkeypatch.setattr(owner, name, value)
    with pytest.raises(plugin.BuildError, match="no-such-compiler"):
        plugin.build()


def test_it_needs_no_header_that_pytorchs_cuda_packages_lack():
    from memlane._frameworks.toolchain import find_compiler
    from memlane.torch._compiler import SOURCE_FOLDER, recipe

    command = [*find_compiler(), *recipe().compile_flags, "-M", *SOURCE_FOLDER.glob("*.cpp")]
    headers = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert any(each.endswith("/cuda_runtime_api.h") for each in headers)
    assert [each for each in headers if "/nv/" in each or "/cccl/" in each] == []


@pytest.mark.parametrize(
    ("body", "words"),
    [(None, "'no-such-compiler', which was not found"), ("echo 'error: disk'; exit 1", "disk")],
)
def test_a_failed_build_names_the_cause_and_caches_nothing(tmp_path, monkeypatch, body, words):
    monkeypatch.setenv("CXX", compiler(tmp_path, body) if body else "no-such-compiler")
    monkeypatch.setenv("MEMLANE_CACHE_DIR", str(tmp_path / "cache"))
    with pytest.raises(plugin.BuildError, match=words):
        plugin.build()
    assert not list(tmp_path.rglob("*.so"))


def test_only_an_explicit_build_repeats_one_that_failed(tmp_path, monkeypatch):
    log = tmp_path / "calls"
    monkeypatch.setenv("CXX", compiler(tmp_path, f'echo >>"{log}"; echo "error: full"; exit 1'))
    monkeypatch.setenv("MEMLANE_CACHE_DIR", str(tmp_path / "cache"))
    calls = []
    for attempt in (plugin._load, plugin._load, plugin.build):
        with pytest.raises(plugin.BuildError, match="full"):
            attempt()
        calls.append(len(log.read_text()))
    assert calls[0] == calls[1] < calls[2]


def test_a_cache_that_cannot_be_made_names_its_setting(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MEMLANE_CACHE_DIR", str(tmp_path / "file"))
    with pytest.raises(plugin.BuildError, match="MEMLANE_CACHE_DIR"):
        plugin.build()


def test_a_bad_switch_is_named(monkeypatch):
    monkeypatch.setenv("MEMLANE_TORCH_COPIES", "fast")
    with pytest.raises(ValueError, match="MEMLANE_TORCH_COPIES is 'fast'"):
        plugin.install()


def test_installing_without_a_gpu_does_nothing():
    if torch.cuda.is_available():
        pytest.skip("needs a machine without a GPU")
    plugin.install()
    assert not plugin.is_installed()
    assert torch.cuda.get_allocator_backend() == "native"
