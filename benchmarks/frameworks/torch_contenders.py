"""One process for each allocator, all alive at once so that their timings can take turns."""

import importlib
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from remote import Remote, in_turn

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


def _choose_allocator(name: str) -> None:
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # For deterministic mode.
    if name == "memlane":
        memlane.torch.install()
    elif name == "expandable":
        torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
    # Importing the models' libraries starts the driver, so it cannot be done before the fork.
    importlib.import_module("torch_models")


def _make_on(name: str, make: Callable[[], object]) -> object:
    _check_allocator(name)
    return make()


class Contenders:
    """Calls the methods of an object that each process has made for itself."""

    def __init__(self, make: Callable[[], object], names: tuple[str, ...] = NAMES) -> None:
        """The processes start at once, and leave the GPU alone until the first call."""
        memlane.torch.build()
        self._remotes = {
            name: Remote(name, partial(_choose_allocator, name), partial(_make_on, name, make))
            for name in names
        }

    def wait_until_started(self) -> None:
        for remote in self._remotes.values():
            remote.answer()

    def close(self) -> None:
        for remote in self._remotes.values():
            remote.close()

    def together(self, method: str, *arguments: object) -> dict[str, Any]:
        for remote in self._remotes.values():
            remote.ask(method, *arguments)
        return {name: remote.answer() for name, remote in self._remotes.items()}

    def in_turn(self, turn: int, method: str, *arguments: object) -> dict[str, Any]:
        return in_turn(self._remotes, turn, method, *arguments)
