"""The GPUs on which a plug-in has used memlane."""

from memlane._core import Device

_opened: dict[int, Device] = {}


def open_gpu(index: int) -> Device:
    if index not in _opened:
        _opened[index] = Device.cuda(index)
    return _opened[index]


def is_open(index: int) -> bool:
    return index in _opened


def rounded(size: int) -> int:
    """To the alignment that the frameworks are used to, so that their blocks keep it for free."""
    return -(-size // 512) * 512
