from memlane._stubs.buffers import *
from memlane._stubs.buffers import _count_unopened as _count_unopened
from memlane._stubs.devices import *
from memlane._stubs.devices import _are_all_gpus_peers as _are_all_gpus_peers
from memlane._stubs.devices import _device_of_stream as _device_of_stream
from memlane._stubs.diagnostics import *
from memlane._stubs.diagnostics import _ScopeSlot as _ScopeSlot
from memlane._stubs.errors import *
from memlane._stubs.pools import *
from memlane._stubs.tensors import *
from memlane._stubs.transfers import *

__version__: str
