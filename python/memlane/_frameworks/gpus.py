"""The GPUs on which a plug-in has used memlane."""

from memlane._core import Device, Pool, _are_all_gpus_peers

LEGACY_IPC_CURE = "memlane's pages move, so sharing one by CUDA IPC needs MEMLANE_MOVE_PAGES=0"

_opened: dict[int, Device] = {}
_pools: dict[int, Pool] = {}


def open_gpu(index: int) -> Device:
    """The frameworks do not say when they turn on peer access, so all GPUs in use are given it."""
    if index not in _opened:
        gpu = _opened[index] = Device.cuda(index)
        for other in list(_opened.values()):
            gpu.enable_peer_access(other)
            other.enable_peer_access(gpu)
    return _opened[index]


def pool_of(index: int) -> Pool:
    """These frameworks copy between GPUs with plain calls, which fail on pages without peer access."""
    if index not in _pools:
        gpu = open_gpu(index)
        _pools.setdefault(
            index, gpu.pool() if _are_all_gpus_peers() else Pool(gpu, move_pages=False)
        )
    return _pools[index]


def is_open(index: int) -> bool:
    return index in _opened


def rounded(size: int) -> int:
    """To the alignment that the frameworks are used to, so that their blocks keep it for free."""
    return -(-size // 512) * 512
