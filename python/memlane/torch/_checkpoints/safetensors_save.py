"""`safetensors.torch.save_file`, and through it `save_model` and `save_pretrained`.

The two functions that it calls are hooked, so it does not matter who has imported it already.
"""

import contextlib
import functools
import json
import os
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch

from memlane.torch._checkpoints import link
from memlane.torch._checkpoints.callers import is_called_by
from memlane.torch._checkpoints.files import takes_writes_in_any_order
from memlane.torch._checkpoints.safetensors_load import DTYPES, LARGEST_HEADER

_KNOWN_DTYPES = frozenset(DTYPES.values())
_METADATA = "__metadata__"


@dataclass
class _Unflattened:
    """The arguments of `_flatten_as_ptr`, which would have copied every tensor to the host."""

    tensors: dict[str, torch.Tensor]
    keep_alive: list[Any]
    links: dict[torch.device, link.Link]


def _find_links(tensors: Any) -> dict[torch.device, link.Link] | None:
    """One for each device. Host tensors go along with a GPU's."""
    if not isinstance(tensors, dict) or _METADATA in tensors:
        return None
    if not all(link.is_plain(each) and each.dtype in _KNOWN_DTYPES for each in tensors.values()):
        return None
    devices = {each.device for each in tensors.values()}
    links = {device: found for device in devices if (found := link.link_to(device))}
    if not links or any(device.type != "cpu" for device in devices - links.keys()):
        return None
    return {torch.device("cpu"): next(iter(links.values())), **links}


def _lay_out(
    library: ModuleType, tensors: dict[str, torch.Tensor], metadata: Any
) -> tuple[bytes, dict[str, int]]:
    """The file's first bytes, and where each tensor starts after them.

    safetensors itself checks and orders the names, from empty tensors of the same types.
    """
    empty = {
        dtype: library.TensorSpec(
            dtype=str(dtype).split(".")[-1], shape=[0], data_ptr=1, data_len=0
        )
        for dtype in {each.dtype for each in tensors.values()}
    }
    specs = {name: empty[each.dtype] for name, each in tensors.items()}
    header = json.loads(bytes(library.serialize(specs, metadata=metadata))[8:])
    offsets, end = {}, 0
    for name, entry in header.items():
        if name != _METADATA:
            offsets[name], end = end, end + tensors[name].nbytes
            entry.update(shape=list(tensors[name].shape), data_offsets=[offsets[name], end])
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > LARGEST_HEADER:
        raise ValueError("the header is too large")
    return len(text).to_bytes(8, "little") + text, offsets


def _write(descriptor: int, given: _Unflattened, head: bytes, offsets: dict[str, int]) -> None:
    ranges = defaultdict(list)
    for name, offset in offsets.items():
        tensor = given.tensors[name]
        if tensor.nbytes:
            place = (descriptor, len(head) + offset, tensor.data_ptr(), tensor.nbytes)
            ranges[given.links[tensor.device]].append(place)
    with open(descriptor, "wb", closefd=False) as file:
        file.write(head)
    for each, its_ranges in ranges.items():
        each.write(its_ranges)


def _save(library: ModuleType, given: _Unflattened, filename: Any, metadata: Any) -> bool:
    """As safetensors does it: into a new file of mode 600 beside the old one, then a rename."""
    path = os.fspath(filename)
    if not isinstance(path, str):
        return False
    head, offsets = _lay_out(library, given.tensors, metadata)
    descriptor, temporary = tempfile.mkstemp(prefix=".tmp", dir=os.path.dirname(path) or ".")
    is_saved = False
    try:
        try:
            if not takes_writes_in_any_order(descriptor):
                return False
            _write(descriptor, given, head, offsets)
        finally:
            os.close(descriptor)
        os.replace(temporary, path)
        is_saved = True
    finally:
        if not is_saved:
            os.unlink(temporary)
    return True


def hook(library: ModuleType) -> None:
    flatten, serialize_file = library._flatten_as_ptr, library.serialize_file

    @functools.wraps(flatten)
    def flatten_later(tensors: Any, keep_alive_buffer: list[Any]) -> Any:
        is_mine = is_called_by(library, "save_file") and library.serialize_file is write_file
        links = _find_links(tensors) if is_mine else None
        if links is None:
            return flatten(tensors, keep_alive_buffer)
        library._evaluate_tensors_for_save(tensors)
        return _Unflattened(dict(tensors), keep_alive_buffer, links)

    @functools.wraps(serialize_file)
    def write_file(tensor_dict: Any, filename: Any, metadata: Any = None) -> Any:
        if isinstance(tensor_dict, _Unflattened):
            # After any failure, safetensors tries too, and raises its own error.
            with contextlib.suppress(Exception):
                if _save(library, tensor_dict, filename, metadata):
                    return None
            tensor_dict = flatten(tensor_dict.tensors, tensor_dict.keep_alive)
        return serialize_file(tensor_dict, filename, metadata=metadata)

    vars(library).update(_flatten_as_ptr=flatten_later, serialize_file=write_file)
