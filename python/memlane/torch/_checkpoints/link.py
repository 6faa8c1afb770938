"""Moves bytes between files or host memory and a GPU, in order with PyTorch's current stream."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from memlane import _core, _plugins

#: The hooks serve only tensors on this kind of device. With "cpu", they run without a GPU.
device_type = "cuda"

#: A descriptor, an offset in its file, a pointer and a size.
Range = tuple[int, int, int, int]


@dataclass(frozen=True)
class Link:
    """Any thread may use it. Each call returns when the bytes have arrived."""

    device: torch.device
    stream: int | None = None

    def read(self, ranges: Iterable[Range]) -> None:
        _core._read_ranges(sorted(ranges), self.stream, self.device.index)

    def write(self, ranges: Sequence[Range], *, crc32: bool = False) -> list[int] | None:
        return _core._write_ranges(ranges, self.stream, self.device.index, crc32=crc32)

    def copy(self, pairs: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> None:
        """Each pair is a destination and a source, both plain and of one size."""
        copies = [(to.data_ptr(), source.data_ptr(), to.nbytes) for to, source in pairs]
        _core._copy_ranges(copies, self.stream, self.device.index)

    def room(self) -> float:
        """About how many more bytes PyTorch can allocate on the device."""
        if self.device.type == "cpu":
            return math.inf
        free, total = torch.cuda.mem_get_info(self.device)
        stats = torch.cuda.memory_stats_as_nested_dict(self.device)
        live, reserved = (
            stats[f"{each}_bytes"]["all"]["current"] for each in ("allocated", "reserved")
        )
        share = total * torch.cuda.get_per_process_memory_fraction(self.device)
        pool = _core.Device.cuda(self.device.index).pool()
        limit = pool.limit()
        under_limit = math.inf if limit is None else limit - pool.stats().live_bytes
        return float(min(free + reserved - live, share - live, under_limit))


@contextmanager
def in_bulk() -> Iterator[None]:
    """Has the pool grow by large pages for this thread's tensors, whatever their size."""
    was_on = _core._set_bulk_allocations(True)
    try:
        yield
    finally:
        _core._set_bulk_allocations(was_on)


def _is_watched() -> bool:
    """Whether a mode expects to see, or to replace, PyTorch's own operations."""
    modes = _get_current_function_mode_stack()
    return bool(torch._C._len_torch_dispatch_stack()) or not all(
        isinstance(mode, DeviceContext) for mode in modes
    )


def parse_device(name: Any) -> torch.device | None:
    """None for anything but a device that the hooks serve. It does not start CUDA."""
    try:
        device = torch.device("cuda", name) if type(name) is int else torch.device(name)
    except (RuntimeError, TypeError, ValueError):
        return None
    return device if device.type == device_type else None


def link_to(name: Any) -> Link | None:
    """For the calling thread's state. None where the copies must be PyTorch's own."""
    device = parse_device(name)
    if device is None or _is_watched():
        return None
    if device.type == "cpu":
        return Link(torch.device("cpu"))
    if not 0 <= (device.index or 0) < torch.cuda.device_count():
        return None
    with torch.cuda.device(device):
        stream = torch.cuda.current_stream()
        # PyTorch numbers its own streams. Another may be a thread's own, or a green context's.
        is_foreign = stream.cuda_stream != 0 and stream.stream_id == stream.cuda_stream
        if is_foreign or torch.cuda.is_current_stream_capturing():
            return None
        if not _plugins.can_borrow(stream.device.index, stream.cuda_stream):
            return None
    return None if torch.cuda.get_sync_debug_mode() else Link(stream.device, stream.cuda_stream)


def is_plain(tensor: Any) -> bool:
    """Whether its value is just the bytes from `data_ptr()` on."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout == torch.strided
        and not (tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg())
        and not (tensor._is_zerotensor() or tensor.has_names())
        and torch._C._has_storage(tensor)
        and not torch._is_functional_tensor(tensor)
        and tensor.is_contiguous()
        # A storage can be resized to nothing under its tensors.
        and tensor.untyped_storage().nbytes()
        >= tensor.storage_offset() * tensor.itemsize + tensor.nbytes
    )
