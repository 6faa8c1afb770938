"""An object in a process of its own, since a process can choose its allocator only once."""

import multiprocessing
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any


def _serve(prepare: Callable[[], None], make: Callable[[], object], pipe: Connection) -> None:
    prepare()
    pipe.send((None, None))
    subject = None
    while True:
        method, arguments = pipe.recv()
        try:
            if subject is None:
                subject = make()
            pipe.send((getattr(subject, method)(*arguments), None))
        except Exception:  # noqa: BLE001 (it is raised in the parent)
            pipe.send((None, traceback.format_exc()))


class Remote:
    """It is forked, so this process must not have started CUDA."""

    def __init__(self, name: str, prepare: Callable[[], None], make: Callable[[], object]) -> None:
        """`prepare` runs at once, and gives the first answer. The object is made at its first call."""
        context = multiprocessing.get_context("fork")
        self._name = name
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(prepare, make, theirs), daemon=True)
        self._process.start()
        theirs.close()

    def close(self) -> None:
        self._process.kill()
        self._process.join()

    def ask(self, method: str, *arguments: object) -> None:
        self._pipe.send((method, arguments))

    def answer(self) -> Any:
        result, failure = self._pipe.recv()
        if failure:
            raise RuntimeError(f"{self._name} failed:\n{failure}")
        return result

    def call(self, method: str, *arguments: object) -> Any:
        self.ask(method, *arguments)
        return self.answer()


def in_turn(
    remotes: dict[str, Remote], turn: int, method: str, *arguments: object
) -> dict[str, Any]:
    """One at a time; who goes first changes with `turn`."""
    names, first = list(remotes), turn % len(remotes)
    return {name: remotes[name].call(method, *arguments) for name in names[first:] + names[:first]}
