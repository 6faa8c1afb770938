"""The GPUs on which a plug-in has used memlane."""

from memlane._core import Device

_opened: dict[int, Device] = {}


def open_gpu(index: int) -> Device:
    """The frameworks do not say when they turn on peer access, so all GPUs in use are given it."""
    if index not in _opened:
        gpu = _opened[index] = Device.cuda(index)
        for other in list(_opened.values()):
            gpu.enable_peer_access(other)
            other.enable_peer_access(gpu)
    return _opened[index]


def is_open(index: int) -> bool:
    return index in _opened


def rounded(size: int) -> int:
    """To the alignment that the frameworks are used to, so that their blocks keep it for free."""
    return -(-size // 512) * 512
