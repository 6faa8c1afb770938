"""When the hooks are applied. Each program runs in a new process."""

import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors")


def run(code, *launcher):
    result = subprocess.run(
        [sys.executable, *launcher, "-c", code],
        capture_output=True,
        text=True,
        timeout=240,
        check=False,
    )
    assert result.returncode == 0, result.stderr


def test_libraries_are_hooked_when_the_program_imports_them():
    pytest.importorskip("transformers")
    run("""if True:
        import sys
        from memlane.torch import _checkpoints
        _checkpoints.install()
        assert not {"safetensors", "transformers", "diffusers"} & set(sys.modules)
        from transformers import core_model_loading, modeling_utils
        import safetensors.torch
        assert modeling_utils.safe_open.__module__.startswith("memlane")
        assert safetensors.torch.serialize_file.__wrapped__
        assert core_model_loading.spawn_materialize.__wrapped__
        assert type(modeling_utils.__loader__).__name__ == "SourceFileLoader"
    """)


def test_memlane_run_hooks_the_library_that_imports_pytorch():
    code = """if True:
        import _memlane_startup
        def install(name):  # As on a GPU.
            from memlane.torch import _checkpoints
            _checkpoints.install()
        _memlane_startup._install = install
        import safetensors.torch
        assert safetensors.torch.safe_open.__module__.startswith("memlane")
        assert safetensors.torch.serialize_file.__wrapped__
    """
    run(code, "-m", "memlane", "run", "-q", sys.executable)


def test_an_unknown_release_is_left_alone(hooks, monkeypatch):
    original = safetensors.safe_open, torch.serialization._load
    monkeypatch.setattr(safetensors, "__version__", "0.80.0")
    with hooks:
        assert safetensors.safe_open is original[0] and torch.serialization._load is not original[1]
    monkeypatch.setattr(torch, "__version__", "2.12.0")
    with hooks:
        assert torch.serialization._load is original[1]


@pytest.mark.gpu
def test_with_the_plugin_reads_and_writes_follow_the_current_stream(tmp_path):
    code = """if True:
        from safetensors.torch import load_file, save_file
        import memlane, torch
        memlane.torch.install()
        assert torch.serialization._load.__wrapped__
        expected = torch.arange(9 << 20)
        for save, load in ((save_file, load_file), (torch.save, torch.load)):
            with torch.cuda.stream(torch.cuda.Stream()):
                torch.cuda._sleep(200_000_000)
                save({"a": torch.arange(9 << 20, device="cuda")}, "file")
                torch.cuda._sleep(200_000_000)
                torch.full((9 << 20,), 7, device="cuda")  # Freed, with its fill still to come.
                torch.cuda.reset_peak_memory_stats()
                loaded = load("file", "cuda")["a"]
            torch.cuda.synchronize()
            assert torch.equal(loaded.cpu(), expected)
            assert torch.cuda.max_memory_allocated() == expected.nbytes
            del loaded
    """
    run(code.replace('"file"', repr(str(tmp_path / "file"))))
