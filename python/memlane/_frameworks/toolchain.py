"""Finds what compiles a plug-in against an installed framework."""

import importlib.util
import os
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from memlane._paths import get_library_dir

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


def cuda_include_folders(*majors: str) -> list[Path]:
    """A framework's own CUDA packages may lack the `crt` headers, which Triton or a toolkit has."""
    roots = [
        folder / name
        for folder in _package_folders("nvidia")
        for name in (*(f"cu{major}" for major in majors), "cuda_runtime", "cuda_nvcc")
    ]
    roots += [folder / "backends/nvidia" for folder in _package_folders("triton")]
    roots += [Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)]
    roots += [
        Path("/usr/local/cuda"),
        *Path(sys.prefix).glob("targets/*"),
    ]  # The latter is conda's.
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


def loaded_library(name: str) -> Path | None:
    """The file of the library in this process whose name starts so."""
    for line in Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines():
        path = Path(line.split(maxsplit=5)[-1])
        if path.name.startswith(name):
            return path
    return None
