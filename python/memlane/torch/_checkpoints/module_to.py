"""`Module.to` and `Module.cuda`.

PyTorch uploads one parameter at a time, and a small copy never reaches the link's rate. Here the
small ones go first, in batches. PyTorch then finds them in place, and moves the rest.
"""

import functools
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch

from memlane._core import transfer_settings
from memlane.torch._checkpoints.callers import variables_of_caller
from memlane.torch._checkpoints.link import Link, in_bulk, is_plain, link_to, parse_device
from memlane.torch._checkpoints.reading import in_batches

#: From here on, the staged route is as fast for one tensor alone.
_SMALLEST_ALONE = 64 << 20


def _parameters(module: torch.nn.Module, seen: set[int]) -> Iterator[Any]:
    """Each once, and none from under a module that has its own way of moving them."""
    apply = getattr(module._apply, "__func__", None)
    if id(module) in seen or apply is not torch.nn.Module._apply:
        return
    seen.add(id(module))
    for child in module.children():
        yield from _parameters(child, seen)
    for _, parameter in module._parameters.items():  # noqa: PERF102 (TorchScript's has no more)
        if id(parameter) not in seen:
            seen.add(id(parameter))
            yield parameter


def _is_batched(parameter: Any, dtype: torch.dtype | None) -> bool:
    return (
        type(parameter) is torch.nn.Parameter
        and parameter.is_cpu
        and is_plain(parameter)
        and 0 < parameter.nbytes < _SMALLEST_ALONE
        and dtype in (None, parameter.dtype)
        and not parameter.is_pinned()
    )


def _upload(link: Link, parameters: list[torch.Tensor]) -> bool:
    """False after a failure, which PyTorch's own code then meets too."""
    try:
        with in_bulk():
            copies = [torch.empty_like(each, device=link.device) for each in parameters]
        link.copy(zip(copies, parameters, strict=True))
    except Exception:  # noqa: BLE001
        return False
    for parameter, copy in zip(parameters, copies, strict=True):
        parameter.data = copy
    return True


def _move_ahead(module: torch.nn.Module, device: Any, dtype: torch.dtype | None) -> None:
    if (
        parse_device(device) is None
        or torch.__future__.get_overwrite_module_params_on_conversion()
        or torch.__future__.get_swap_module_params_on_conversion()
        or not transfer_settings().kernels
    ):
        return
    parameters = [each for each in _parameters(module, set()) if _is_batched(each, dtype)]
    link = link_to(device) if len(parameters) > 1 else None
    if link is None:
        return
    for batch in in_batches((each, each.nbytes) for each in parameters):
        if not _upload(link, batch):
            return


def hook(library: ModuleType) -> None:
    """Hooks what the two call, so that their warnings still name the program's line."""
    apply = library.Module._apply

    @functools.wraps(apply)
    def _apply(self: torch.nn.Module, fn: Any, *arguments: Any, **keywords: Any) -> Any:
        if not torch.compiler.is_compiling() and library.Module._apply is _apply:
            if caller := variables_of_caller(library, "to"):
                if caller["convert_to_format"] is None and not caller["non_blocking"]:
                    _move_ahead(self, caller["device"], caller["dtype"])
            elif caller := variables_of_caller(library, "cuda"):
                _move_ahead(self, "cuda" if caller["device"] is None else caller["device"], None)
        return apply(self, fn, *arguments, **keywords)

    library.Module._apply = _apply
