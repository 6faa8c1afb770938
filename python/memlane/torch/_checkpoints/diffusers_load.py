"""Diffusers' `from_pretrained` with a `device_map`.

It maps a file, and copies each tensor from there. Here those that go to a GPU as they are come
straight from the file, and Diffusers finds them in place.
"""

import bisect
import contextlib
import functools
import os
from collections import defaultdict
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from memlane.torch._checkpoints.callers import is_called_by
from memlane.torch._checkpoints.files import File, open_regular
from memlane.torch._checkpoints.link import is_plain, link_to, parse_device
from memlane.torch._checkpoints.reading import Source, read_all


class _MappedFiles:
    """Those of this process, at one moment."""

    def __init__(self) -> None:
        self._lines = Path("/proc/self/maps").read_bytes().splitlines()
        self._begins = [int(line.partition(b"-")[0], 16) for line in self._lines]
        self._opened: dict[int, tuple[File | None, int, int]] = {}

    def _open(self, index: int) -> tuple[File | None, int, int]:
        """With the mapping's end, and its offset in the file."""
        addresses, _, offset, _, inode, *path = self._lines[index].split(maxsplit=5)
        file = open_regular(path[0]) if path and int(inode) else None
        if file and os.fstat(file.descriptor).st_ino != int(inode):
            file = None
        return file, int(addresses.partition(b"-")[2], 16), int(offset, 16)

    def source(self, tensor: torch.Tensor) -> Source | None:
        """None unless it lies in a file and has not been written to since."""
        if not tensor.is_cpu or not tensor.nbytes or tensor.is_inference() or tensor._version:
            return None
        address = tensor.data_ptr()
        index = bisect.bisect(self._begins, address) - 1
        if index not in self._opened:
            self._opened[index] = self._open(index)
        file, end, offset = self._opened[index]
        if file is None or not self._begins[index] <= address <= end - tensor.nbytes:
            return None
        offset += address - self._begins[index]
        return Source(file, offset, tensor.nbytes, tensor.shape, tensor.dtype)


def _goes_unchanged(name: str, tensor: Any, old: Any, options: dict[str, Any]) -> bool:
    if old is None or not is_plain(tensor):
        return False
    if tensor.shape != old.shape or tensor.dtype != old.dtype:
        return False
    if options.get("dtype") is None or not tensor.is_floating_point():
        return True
    is_kept = any(part in name.split(".") for part in options.get("keep_in_fp32_modules") or ())
    return bool(tensor.dtype == (torch.float32 if is_kept else options["dtype"]))


def _read_ahead(
    library: ModuleType, model: Any, state_dict: dict[str, Any], options: dict[str, Any]
) -> dict[str, Any]:
    expected = model.state_dict()
    files = _MappedFiles()
    wanted: defaultdict[Any, dict[str, Source]] = defaultdict(dict)
    for name, tensor in state_dict.items():
        if _goes_unchanged(name, tensor, expected.get(name), options):
            device = library._determine_param_device(name, options["device_map"])
            if parse_device(device) and (source := files.source(tensor)):
                wanted[device][name] = source
    result = dict(state_dict)
    for device, sources in wanted.items():
        if (link := link_to(device)) and (tensors := read_all(link, sources.values())):
            result.update(zip(sources, tensors, strict=True))
    return result


def hook(library: ModuleType) -> None:
    load = library.load_model_dict_into_meta

    @functools.wraps(load)
    def load_model_dict_into_meta(model: Any, state_dict: Any, *more: Any, **options: Any) -> Any:
        # Other callers may have changed the tensors.
        is_mine = is_called_by(library, "_load_shard_file") and not more
        devices = (options.get("device_map") or {}).values() if is_mine else ()
        if options.get("hf_quantizer") is None and any(map(parse_device, devices)):
            with contextlib.suppress(OSError):
                state_dict = _read_ahead(library, model, state_dict, options)
        return load(model, state_dict, *more, **options)

    vars(library)["load_model_dict_into_meta"] = load_model_dict_into_meta
