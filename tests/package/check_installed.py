"""Checks the memlane that is installed in this environment, with `extension` on the path."""

import ctypes
import importlib.metadata
import subprocess
import sys
from pathlib import Path

import extension  # First, so that it is the one to load the library.

import memlane

SOURCE = Path(__file__).parents[2]
PACKAGE = Path(memlane.__file__).parent
FATBIN_MAGIC = (0xBA55ED50).to_bytes(4, "little")


def files_in(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder) for path in found if "__pycache__" not in path.parts}


def check_contents():
    assert PACKAGE.is_relative_to(sys.prefix), PACKAGE
    assert memlane.__version__ == importlib.metadata.version("memlane")
    missing = files_in(SOURCE / "python/memlane") - files_in(PACKAGE)
    assert not missing, missing
    assert files_in(Path(memlane.get_include())) == files_in(SOURCE / "include")


def check_cuda_is_built_in():
    library = Path(memlane.get_library_dir(), "libmemlane.so").read_bytes()
    assert b"libcuda.so.1" in library, "the CUDA backend is missing"
    assert FATBIN_MAGIC in library, "the kernels are missing"


def check_copies():
    memory = memlane.DeviceMemory(4, memlane.Device.best())
    memory.copy_from_host(b"lane")
    result = bytearray(4)
    memory.copy_to_host(result)
    assert result == b"lane"


def check_checkpoints():
    memlane.safetensors.save({"word": b"lane"}, "check.safetensors")
    assert bytes(memlane.safetensors.load("check.safetensors", "cpu")["word"]) == b"lane"


def check_the_extension_shares_the_pool():
    pool = memlane.Device.cpu().pool()
    before = pool.stats().live_bytes
    address = extension.allocate(1000)
    assert pool.owns(address)
    assert pool.stats().live_bytes == before + 1000
    assert ctypes.string_at(address, 1000) == b"\x07" * 1000


def check_the_command():
    info = subprocess.check_output([Path(sys.prefix, "bin/memlane"), "info"], text=True)
    assert "cpu" in info, info


if __name__ == "__main__":
    check_contents()
    check_cuda_is_built_in()
    check_copies()
    check_checkpoints()
    check_the_extension_shares_the_pool()
    check_the_command()
