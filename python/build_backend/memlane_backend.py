"""scikit-build-core's backend, which takes NVIDIA's compiler from PyPI if the machine has none.

A toolkit on the machine comes first, because its kernels suit the machine's driver.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from scikit_build_core import build

Settings = dict[str, str | list[str]]

_OLDEST_TOOLKIT = 12
_ROOT_SETTING = "cmake.define.CUDAToolkit_ROOT"


def _is_usable(nvcc: Path) -> bool:
    try:
        banner = subprocess.run([nvcc, "--version"], capture_output=True, text=True, check=False)
    except OSError:
        return False
    release = re.search(r"release (\d+)", banner.stdout)
    return release is not None and int(release[1]) >= _OLDEST_TOOLKIT


def _machine_toolkit(settings: Settings) -> Path | None:
    """The toolkit's folder. As in CMake, `CUDAToolkit_ROOT` rules out every other place."""
    if named := settings.get(_ROOT_SETTING) or os.environ.get("CUDAToolkit_ROOT"):
        roots = [str(named)]
    else:
        on_path = shutil.which("nvcc")
        roots = [
            os.environ.get("CUDA_HOME", ""),
            os.environ.get("CUDA_PATH", ""),
            str(Path(on_path).resolve().parents[1]) if on_path else "",
            "/usr/local/cuda",
        ]
    return next((Path(root) for root in roots if root and _is_usable(Path(root, "bin/nvcc"))), None)


def _wants_cuda(settings: Settings) -> bool:
    choice = str(settings.get("cmake.define.MEMLANE_WITH_CUDA", "ON"))
    return choice.upper() not in ("OFF", "FALSE", "NO", "0")


def _cuda_requirements(settings: Settings | None) -> list[str]:
    if not _wants_cuda(settings or {}) or _machine_toolkit(settings or {}):
        return []
    lines = Path(__file__).with_name("cuda_packages.txt").read_text().splitlines()
    platforms = "platform_machine == 'x86_64' or platform_machine == 'aarch64'"
    return [f"{line}; {platforms}" for line in lines if not line.startswith("#")]


def _with_toolkit(given: Settings | None) -> Settings:
    settings = dict(given or {})
    if toolkit := _machine_toolkit(settings):
        return settings | {_ROOT_SETTING: str(toolkit)}
    for folder in sys.path:
        packaged = Path(folder, "nvidia/cu13")
        if _is_usable(packaged / "bin/nvcc"):
            # CMake insists on finding the runtime, which the packages hold under this name only.
            runtime = packaged / "lib/libcudart.so.13"
            return settings | {
                _ROOT_SETTING: str(packaged),
                "cmake.define.CUDA_CUDART": str(runtime),
            }
    return settings


def _with_json(settings: Settings) -> Settings:
    """nlohmann/json's headers, if its package is here. If not, CMake looks on the machine."""
    for folder in sys.path:
        if (headers := Path(folder, "nlohmann_json/include")).is_dir():
            return {"cmake.define.MEMLANE_JSON_INCLUDE_DIR": str(headers)} | settings
    return settings


def get_requires_for_build_wheel(config_settings: Settings | None = None) -> list[str]:
    return build.get_requires_for_build_wheel(config_settings) + _cuda_requirements(config_settings)


def build_wheel(
    wheel_directory: str,
    config_settings: Settings | None = None,
    metadata_directory: str | None = None,
) -> str:
    settings = _with_json(_with_toolkit(config_settings))
    return build.build_wheel(wheel_directory, settings, metadata_directory)


build_sdist = build.build_sdist
get_requires_for_build_sdist = build.get_requires_for_build_sdist
prepare_metadata_for_build_wheel = build.prepare_metadata_for_build_wheel
