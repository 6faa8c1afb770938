"""The commands that compile the plug-in against the installed PyTorch."""

import importlib.util
import os
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

import torch

from memlane._paths import get_include, get_library_dir

SOURCE_FOLDER = Path(__file__).parent / "extension"
_OLDEST_TORCH = (2, 11)
_TORCH_LIBRARIES = ("c10", "c10_cuda", "torch_cpu", "torch_cuda")
_CUDA_HEADERS = ("cuda_runtime_api.h", "crt/host_config.h")


class BuildError(RuntimeError):
    """The plug-in could not be compiled. The message says why."""


@dataclass(frozen=True)
class Recipe:
    compile_flags: tuple[str, ...]
    link_flags: tuple[str, ...]


def find_compiler() -> list[str]:
    """`CXX` if it is set, else the first C++ compiler on the path."""
    named = os.environ.get("CXX", "").strip()
    if named:
        try:
            command = shlex.split(named)
        except ValueError as error:
            raise BuildError(f"CXX is not a command ({error}): {named!r}") from None
        if shutil.which(command[0]) is None:
            raise BuildError(f"CXX names {command[0]!r}, which was not found")
        return command
    for name in ("c++", "g++", "clang++"):
        if found := shutil.which(name):
            return [found]
    raise BuildError("no C++ compiler was found: install g++, or set CXX")


def memlane_library() -> Path:
    """The library that this process has loaded, by its shortest name."""
    return min(Path(get_library_dir()).glob("libmemlane.so*"), key=lambda path: len(path.name))


def _package_folders(name: str) -> list[Path]:
    spec = importlib.util.find_spec(name)
    return [Path(each) for each in (spec and spec.submodule_search_locations) or []]


def _cuda_include_folders() -> list[Path]:
    """PyTorch's own CUDA packages lack the `crt` headers, which Triton or a toolkit has."""
    major = str(torch.version.cuda).split(".")[0]
    roots = [
        folder / name
        for folder in _package_folders("nvidia")
        for name in (f"cu{major}", "cuda_runtime", "cuda_nvcc")
    ]
    roots += [folder / "backends/nvidia" for folder in _package_folders("triton")]
    roots += [Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)]
    roots.append(Path("/usr/local/cuda"))
    found = []
    for header in _CUDA_HEADERS:
        holders = [root / "include" for root in roots if (root / "include" / header).is_file()]
        if not holders:
            raise BuildError(
                f"CUDA's {header} was not found: set CUDA_HOME to a toolkit, or install the "
                "nvidia-cuda-runtime and nvidia-cuda-crt packages"
            )
        found.append(holders[0])
    return list(dict.fromkeys(found))


def _loaded_cuda_runtime() -> list[str]:
    """The copy that PyTorch uses. Empty if it has linked one in."""
    for line in Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines():
        path = line.split(maxsplit=5)[-1]
        if Path(path).name.startswith("libcudart"):
            return [path]
    return []


def require_supported_torch() -> None:
    if torch.version.cuda is None:
        raise BuildError(f"PyTorch {torch.__version__} was built without CUDA")
    if tuple(int(part) for part in torch.__version__.split(".")[:2]) < _OLDEST_TORCH:
        raise BuildError(f"the plug-in needs PyTorch 2.11 or later, not {torch.__version__}")


def recipe() -> Recipe:
    root = Path(torch.__file__).parent
    includes = [root / "include", root / "include/torch/csrc/api/include"]
    includes += [SOURCE_FOLDER / "stand_ins", *_cuda_include_folders()]
    return Recipe(
        compile_flags=(
            "-std=c++20",
            "-O2",
            "-fPIC",
            f"-I{get_include()}",
            *(f"-isystem{folder}" for folder in includes),
        ),
        # Each is loaded before the plug-in is, so no search path needs to be stored.
        link_flags=(
            "-shared",
            str(memlane_library()),
            *(str(root / "lib" / f"lib{name}.so") for name in _TORCH_LIBRARIES),
            *_loaded_cuda_runtime(),
        ),
    )
