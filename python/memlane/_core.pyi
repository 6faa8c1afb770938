from memlane._stubs.buffers import *
from memlane._stubs.buffers import _adopt as _adopt
from memlane._stubs.buffers import _import_copy as _import_copy
from memlane._stubs.buffers import _is_unopened as _is_unopened
from memlane._stubs.buffers import _unopened_handles as _unopened_handles
from memlane._stubs.devices import *
from memlane._stubs.devices import _are_all_gpus_peers as _are_all_gpus_peers
from memlane._stubs.devices import _device_of_stream as _device_of_stream
from memlane._stubs.diagnostics import *
from memlane._stubs.diagnostics import _ScopeSlot as _ScopeSlot
from memlane._stubs.errors import *
from memlane._stubs.pools import *
from memlane._stubs.safetensors import _Checkpoint as _Checkpoint
from memlane._stubs.safetensors import _save_safetensors as _save_safetensors
from memlane._stubs.tensors import *
from memlane._stubs.transfers import *

__version__: str
from memlane._stubs.transfers import _copy_ranges as _copy_ranges
from memlane._stubs.transfers import _read_ranges as _read_ranges
from memlane._stubs.transfers import _write_ranges as _write_ranges
