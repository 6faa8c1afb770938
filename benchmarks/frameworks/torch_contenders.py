"""One process for each allocator, all alive at once so that their timings can take turns."""

import importlib
import multiprocessing
import os
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import torch

import memlane.torch

PEERS = ("default", "expandable")
NAMES = ("memlane", *PEERS)


def _check_allocator(name: str) -> None:
    probe = torch.empty(1, device="cuda")
    segments = torch.cuda.memory_snapshot()
    found = torch.cuda.get_allocator_backend()
    if found == "native" and segments[0]["is_expandable"]:
        found = "expandable"
    if found != {"default": "native"}.get(name, name):
        raise RuntimeError(f"the allocator is {found}, not {name}, at {probe.data_ptr():#x}")


def _serve(name: str, make: Callable[[], object], pipe: Connection) -> None:
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # For deterministic mode.
    if name == "memlane":
        memlane.torch.install()
    elif name == "expandable":
        torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
    # Importing the models' libraries starts the driver, so it cannot be done before the fork.
    importlib.import_module("torch_models")
    pipe.send((None, None))
    subject = None
    while True:
        method, arguments = pipe.recv()
        try:
            if subject is None:
                _check_allocator(name)
                subject = make()
            pipe.send((getattr(subject, method)(*arguments), None))
        except Exception:  # noqa: BLE001 (it is raised in the parent)
            pipe.send((None, traceback.format_exc()))


class Contenders:
    """Calls the methods of an object that each process has made for itself."""

    def __init__(self, make: Callable[[], object], names: tuple[str, ...] = NAMES) -> None:
        """The processes start at once, and leave the GPU alone until the first call."""
        memlane.torch.build()
        context = multiprocessing.get_context("fork")
        self._pipes: dict[str, Connection] = {}
        self._processes = []
        for name in names:
            self._pipes[name], theirs = context.Pipe()
            process = context.Process(target=_serve, args=(name, make, theirs), daemon=True)
            process.start()
            theirs.close()
            self._processes.append(process)

    def wait_until_started(self) -> None:
        for name in self._pipes:
            self._answer(name)

    def close(self) -> None:
        for process in self._processes:
            process.kill()
            process.join()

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
