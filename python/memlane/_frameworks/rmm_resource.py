"""Makes RMM resources that never take the GIL.

RMM's Python package has no way to wrap a native resource. So each is a `CallbackMemoryResource`
whose C++ object has been given native callbacks.
"""

import ctypes
import struct
from pathlib import Path
from typing import Any, NoReturn

import rmm
import rmm.mr

from memlane import _plugins
from memlane._frameworks import build_cache
from memlane._frameworks.toolchain import (
    BuildError,
    Recipe,
    cuda_include_folders,
    loaded_library,
    memlane_library,
)
from memlane._paths import get_include

_SOURCE_FOLDER = Path(__file__).parent / "rmm_extension"
_WORD = struct.calcsize("P")


def _recipe() -> Recipe:
    library, logger = loaded_library("librmm.so"), loaded_library("librapids_logger.so")
    if library is None:
        raise BuildError(f"RMM {rmm.__version__} has no librmm.so to build against")
    # A wheel and a conda environment both have the headers beside the folder of libraries.
    headers = library.parents[1] / "include"
    includes = [headers / "rapids", headers, *cuda_include_folders("13", "12")]
    includes += [logger.parents[1] / "include"] if logger else []
    return Recipe(
        compile_flags=(
            "-std=c++20",
            "-O2",
            "-fPIC",
            "-DLIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE",
            f"-I{get_include()}",
            *(f"-isystem{folder}" for folder in includes),
        ),
        # Both are loaded before the plug-in is, so no search path needs to be stored.
        link_flags=("-shared", str(memlane_library()), str(library)),
    )


def build(*, retries: bool = True) -> Path:
    plugin = build_cache.Plugin("rmm", "RMM", rmm.__version__, (), _SOURCE_FOLDER, _recipe)
    return build_cache.find_or_build(plugin, retries=retries)


def _allocate(*_: object) -> NoReturn:
    raise AssertionError("the resource has native callbacks")


def _deallocate(*_: object) -> NoReturn:
    raise AssertionError("the resource has native callbacks")


def _native_object(resource: Any) -> int:
    """The address of its `callback_memory_resource`, by the layout in RMM's .pxd files."""
    start, base_end = object.__basicsize__, rmm.mr.DeviceMemoryResource.__basicsize__
    count = (type(resource).__basicsize__ - start) // _WORD
    words = list((ctypes.c_size_t * count).from_address(id(resource) + start))
    base, own = words[: (base_end - start) // _WORD], words[(base_end - start) // _WORD :]
    if own[-2:] == [id(_allocate), id(_deallocate)]:
        match base, own[:-2]:
            # Cython's table of methods, and a `shared_ptr`.
            case [_, int(address), _], []:
                return address
            # A `unique_ptr`, to whose object the base holds a reference.
            case _, [int(address)] if address in base:
                return address
    raise BuildError(f"memlane does not know how RMM {rmm.__version__} lays out a resource")


def make_resources(is_stream_ordered: bool) -> list[Any]:
    """One for each index that a GPU may have. Raises `BuildError`."""
    resources = [
        rmm.mr.CallbackMemoryResource(_allocate, _deallocate) for _ in range(_plugins.MOST_GPUS)
    ]
    addresses = [_native_object(each) for each in resources]
    set_callbacks = build_cache.load(build(retries=False)).memlane_rmm_set_callbacks
    set_callbacks.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_bool)
    set_callbacks.restype = ctypes.c_bool
    for index, address in enumerate(addresses):
        if not set_callbacks(address, _plugins.address_of_pool_of(), index, is_stream_ordered):
            raise MemoryError
    return resources
