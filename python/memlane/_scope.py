"""Tags that say which part of a program holds memory.

Each context, and so each asyncio task, has its own open scopes. The pools see only a thread's, so
the context's are shown to the thread whenever one opens, closes, resumes or is suspended.
"""

import contextvars
import functools
import inspect
import threading
from collections.abc import Callable, Coroutine, Generator
from typing import Any, TypeVar, cast

from memlane import _core

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Thread:
    """What one thread's allocations are tagged with."""

    def __init__(self) -> None:
        self.slot = _core._ScopeSlot()
        self.entries: tuple[_Entry, ...] = ()

    def _tags(self) -> list[bytes]:
        entries = [entry for entry in self.entries if entry.is_open]
        # A worker thread that was lent a context must not keep its scopes.
        has_own = any(entry.thread is self for entry in entries)
        return [entry.tag for entry in entries] if has_own else []

    def refresh(self) -> None:
        """Any thread may call this. Each looks again after it writes, so the last one is right."""
        shown = None
        while (tags := self._tags()) != shown:
            self.slot.show(tags)
            shown = tags


class _Local(threading.local):
    def __init__(self) -> None:
        self.thread = _Thread()


_local = _Local()
_entries: contextvars.ContextVar[tuple["_Entry", ...]] = contextvars.ContextVar(
    "memlane.scope", default=()
)


def _switch_to(entries: tuple["_Entry", ...]) -> None:
    thread = _local.thread
    thread.entries = tuple(entry for entry in entries if entry.is_open)
    _entries.set(thread.entries)
    thread.refresh()


class _Entry:
    """One opening of a scope."""

    def __init__(self, tag: bytes) -> None:
        self.tag = tag
        self.thread = _local.thread
        self.is_open = True

    def close(self) -> None:
        self.is_open = False
        if self.thread is _local.thread:
            # The collector may get here from inside a context variable's `set`, so this only reads.
            self.thread.entries = _entries.get()
        self.thread.refresh()


class _Steps(Generator[Any, Any, Any]):
    """Runs a generator or a coroutine, whose scopes count only while it is running."""

    def __init__(self, inner: Generator[Any, Any, Any] | Coroutine[Any, Any, Any], entry: _Entry):
        self._inner = inner
        self._own: tuple[_Entry, ...] = (entry,)

    def _step(self, resume: Callable[..., Any], *arguments: Any) -> Any:
        outer = _entries.get()
        for entry in self._own:
            entry.thread = _local.thread
        _switch_to(outer + self._own)
        try:
            return resume(*arguments)
        finally:
            self._own = tuple(entry for entry in _entries.get() if entry not in outer)
            _switch_to(outer)

    def send(self, value: Any) -> Any:
        return self._step(self._inner.send, value)

    def throw(self, *error: Any) -> Any:
        return self._step(self._inner.throw, *error)

    def close(self) -> None:
        self._step(self._inner.close)

    def __await__(self) -> Generator[Any, Any, Any]:
        return self


class _Scope:
    def __init__(self, tag: bytes) -> None:
        self._tag = tag
        self._entry: _Entry | None = None

    def __enter__(self) -> None:
        if self._entry is not None:
            raise RuntimeError("scope: it is open already; call memlane.scope for each `with`")
        self._entry = _Entry(self._tag)
        _switch_to((*_entries.get(), self._entry))

    def __exit__(self, *error: object) -> None:
        entry, self._entry = self._entry, None
        if entry is not None:
            entry.close()

    def __call__(self, function: _Function) -> _Function:
        def call(*arguments: Any, **keywords: Any) -> Any:
            with _Scope(self._tag):
                return function(*arguments, **keywords)

        def generate(*arguments: Any, **keywords: Any) -> Generator[Any, Any, Any]:
            entry = _Entry(self._tag)
            try:
                return (yield from _Steps(function(*arguments, **keywords), entry))
            finally:
                entry.close()

        async def wait(*arguments: Any, **keywords: Any) -> Any:
            entry = _Entry(self._tag)
            try:
                return await _Steps(function(*arguments, **keywords), entry)
            finally:
                entry.close()

        if inspect.isasyncgenfunction(function):
            raise TypeError(
                "scope: it cannot decorate an async generator; "
                "use `with` inside it, or decorate the coroutines that it awaits"
            )
        wrapper: Callable[..., Any] = call
        if inspect.iscoroutinefunction(function):
            wrapper = wait
        elif inspect.isgeneratorfunction(function):
            wrapper = generate
        return cast("_Function", functools.wraps(function)(wrapper))


def scope(tag: str) -> _Scope:
    """Tags what is allocated inside a `with` block or a decorated function, generator or coroutine.

    Scopes nest: "attention" inside "decoder" shows as "decoder/attention". Each distinct nesting is
    remembered for good, so keep counters out of tags. To keep a scope across `await` or `yield`,
    decorate the function that has them.
    """
    if not isinstance(tag, str):
        raise TypeError(f"scope: the tag must be a str, not {type(tag).__name__}")
    if not tag:
        raise ValueError("scope: the tag is empty")
    return _Scope(tag.encode("utf-8", "backslashreplace"))
