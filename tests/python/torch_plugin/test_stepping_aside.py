"""What `install` decides before it touches PyTorch. No GPU is needed for that, so one is claimed."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
plugin = pytest.importorskip("memlane.torch")

pytestmark = pytest.mark.skipif(torch.version.cuda is None, reason="needs a CUDA build of PyTorch")

HOOK = "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"


@pytest.fixture
def parts(monkeypatch, tmp_path):
    """Those that would have been installed."""
    installed = []
    environment = {name: text for name, text in os.environ.items() if "NCCL" not in name}
    monkeypatch.setattr(os, "environ", environment | {"MEMLANE_CACHE_DIR": str(tmp_path / "cache")})
    monkeypatch.setattr(plugin, "_has_gpu", lambda: True)
    monkeypatch.setattr(plugin, "_installed_parts", {})
    monkeypatch.setattr(plugin, "_obstacle", None)
    monkeypatch.setattr(plugin, "_install_part", lambda _, part: installed.append(part))
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    return installed


@pytest.fixture
def compiled(monkeypatch):
    monkeypatch.setattr(plugin, "_load", object)
    monkeypatch.setattr(plugin._checkpoints, "install", lambda: plugin._install_part(None, "hooks"))


def check_steps_aside(parts, words):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        plugin.install()
        plugin.install(copies=False)
    (warning,) = caught
    assert "keeps its own allocator" in str(warning.message) and words in str(warning.message)
    assert not parts and not plugin.is_installed() and "NCCL_GRAPH_REGISTER" not in os.environ


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        ("CXX", "no-such-compiler", "not found"),
        ("CXX", "false", "false failed"),
        ("PYTORCH_NO_CUDA_MEMORY_CACHING", "1", "PYTORCH_NO_CUDA_MEMORY_CACHING"),
    ],
)
def test_an_obstacle_gives_one_warning_and_installs_nothing(parts, variable, value, words):
    os.environ[variable] = value
    check_steps_aside(parts, words)


def test_a_plugin_that_does_not_load_is_an_obstacle(parts, monkeypatch, tmp_path):
    (tmp_path / "broken.so").write_text("no library")
    monkeypatch.setattr(plugin._build, "find_or_build", lambda retries: tmp_path / "broken.so")
    check_steps_aside(parts, "could not be loaded")


def test_an_old_release_is_not_compiled_for(parts, monkeypatch, tmp_path):
    monkeypatch.setattr(torch, "__version__", "2.7.1+cu126")
    check_steps_aside(parts, "2.8 or later")
    with pytest.raises(plugin.BuildError, match=r"not 2\.7\.1"):
        plugin.build()
    assert not (tmp_path / "cache").exists()


@pytest.mark.usefixtures("compiled")
@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"PYTORCH_NO_CUDA_MEMORY_CACHING": "0"}, "0"),
        ({"NCCL_GRAPH_REGISTER": "1"}, "1"),
        ({"MEMLANE_MOVE_PAGES": "0", HOOK: "1"}, None),
    ],
)
def test_nccl_registers_graphs_only_if_asked_or_without_pages(parts, variables, expected):
    os.environ.update(variables)
    plugin.install(pinned=False)
    assert parts == ["allocator", "copies", "hooks"] and plugin.is_installed()
    assert os.environ.get("NCCL_GRAPH_REGISTER") == expected


@pytest.mark.usefixtures("compiled")
def test_one_setting_leaves_checkpoints_alone(parts):
    os.environ["MEMLANE_TORCH_CHECKPOINTS"] = "0"
    plugin.install()
    assert parts == ["allocator", "copies", "pinned"]


def test_registering_every_segment_names_the_cure(parts):
    os.environ[HOOK] = "1"
    with pytest.raises(RuntimeError, match="MEMLANE_MOVE_PAGES=0"):
        plugin.install()
    assert not parts and not plugin.is_installed()


@pytest.mark.gpu
def test_a_job_without_a_compiler_runs_with_one_warning_or_not_at_all(tmp_path):
    if plugin.build().is_relative_to(Path(plugin.__file__).parents[1]):
        pytest.skip("the plug-in came with the wheel")
    code = """if True:
        import subprocess, sys, torch, memlane.torch
        memlane.torch.install()
        subprocess.run([sys.executable, "-c", "import torch"], check=True)
        tensor = torch.ones(128, device="cuda")
        print(torch.cuda.get_allocator_backend(), torch.cuda.memory_allocated())
    """

    def run(*options):
        return subprocess.run(
            [sys.executable, "-m", "memlane", "run", "-q", *options, sys.executable, "-c", code],
            env=os.environ | {"CXX": "no-such-compiler", "MEMLANE_CACHE_DIR": str(tmp_path)},
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )

    lenient, strict = run(), run("--strict")
    assert (lenient.stdout, lenient.stderr.count("no-such-compiler")) == ("native 512\n", 1)
    assert (strict.returncode, strict.stdout, strict.stderr.count("\n")) == (3, "", 1)
    assert "no-such-compiler" in strict.stderr
