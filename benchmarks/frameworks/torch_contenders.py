"""One process for each allocator, all alive at once so that their timings can take turns."""

import contextlib
import multiprocessing
import os
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

# Both must be set before PyTorch loads: nothing may start CUDA ahead of the forks, and cuBLAS is
# deterministic only with a fixed workspace.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"

import torch

import memlane.torch

PEERS = ("default", "expandable")
NAMES = ("memlane", *PEERS)


def _choose_allocator(name: str) -> None:
    if name == "memlane":
        memlane.torch.install()
    elif name == "expandable":
        torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
    probe = torch.empty(1, device="cuda")
    (segment,) = torch.cuda.memory_snapshot()  # type: ignore[no-untyped-call]
    found = "expandable" if segment["is_expandable"] else torch.cuda.get_allocator_backend()
    if found != {"default": "native"}.get(name, name):
        raise RuntimeError(f"the allocator is {found}, not {name}, at {probe.data_ptr():#x}")


def _serve(name: str, make: Callable[[], object], pipe: Connection) -> None:
    subject = None
    while True:
        method, arguments = pipe.recv()
        try:
            if subject is None:
                _choose_allocator(name)
                subject = make()
            pipe.send((getattr(subject, method)(*arguments), None))
        except Exception:
            pipe.send((None, traceback.format_exc()))


class Contenders:
    """Calls the methods of an object that each process has made for itself."""

    def __init__(self, pipes: dict[str, Connection]) -> None:
        self._pipes = pipes

    def _answer(self, name: str) -> Any:
        result, failure = self._pipes[name].recv()
        if failure:
            raise RuntimeError(f"{name} failed:\n{failure}")
        return result

    def together(self, method: str, *arguments: object) -> dict[str, Any]:
        for pipe in self._pipes.values():
            pipe.send((method, arguments))
        return {name: self._answer(name) for name in self._pipes}

    def in_turn(self, turn: int, method: str, *arguments: object) -> dict[str, Any]:
        """One at a time; who goes first changes with `turn`."""
        names = list(self._pipes)
        results = {}
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            self._pipes[name].send((method, arguments))
            results[name] = self._answer(name)
        return results


@contextlib.contextmanager
def contenders(make: Callable[[], object], names: tuple[str, ...] = NAMES) -> Iterator[Contenders]:
    memlane.torch.build()
    context = multiprocessing.get_context("fork")
    with contextlib.ExitStack() as running:
        pipes = {}
        for name in names:
            pipes[name], theirs = context.Pipe()
            process = context.Process(target=_serve, args=(name, make, theirs))
            process.start()
            theirs.close()
            running.callback(process.join)
            running.callback(process.kill)
        yield Contenders(pipes)
