"""Makes the standard library's threads, thread pools and event loops pass scopes on to their work.

A pool's task has an end, so it keeps the scopes that it was submitted in. A thread or an asyncio
task may serve for ever, so it has them only while they are open.
"""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from memlane._open_scopes import (
    context_entries,
    current,
    local,
    run_holding,
    run_inheriting,
    run_inside,
)

_Method = Callable[..., Any]

# `apply` goes through the first.
_THREAD_POOL_CALLS = [
    "apply_async",
    "map",
    "map_async",
    "starmap",
    "starmap_async",
    "imap",
    "imap_unordered",
]


def _as_task(function: _Method) -> _Method:
    entries = current()
    if not entries:
        return function

    def task(*arguments: Any, **keywords: Any) -> Any:
        return run_holding(entries, lambda: function(*arguments, **keywords))

    return task


@contextlib.contextmanager
def _starting_workers() -> Iterator[None]:
    thread = local.thread
    before, thread.starts_workers = thread.starts_workers, True
    try:
        yield
    finally:
        thread.starts_workers = before


def _start_thread(start: _Method, thread: threading.Thread) -> None:
    entries = current()
    if not entries or local.thread.starts_workers or thread.ident is not None:
        start(thread)
        return
    attributes, run = vars(thread), thread.run
    own = {"run": run} if "run" in attributes else {}

    def put_back() -> None:
        attributes.pop("run", None)
        attributes.update(own)

    def run_in_scopes() -> None:
        put_back()
        run_inside(entries, run)

    attributes["run"] = run_in_scopes
    try:
        start(thread)
    except RuntimeError:
        put_back()
        raise


def _submit(
    submit: _Method, executor: object, function: _Method, /, *arguments: Any, **keywords: Any
) -> Any:
    # The tasks of this subclass are pickled for another interpreter.
    interpreters = sys.modules.get("concurrent.futures.interpreter")
    if not isinstance(executor, getattr(interpreters, "InterpreterPoolExecutor", ())):
        function = _as_task(function)
    with _starting_workers():
        return submit(executor, function, *arguments, **keywords)


def _make_pool(make: _Method, /, *arguments: Any, **keywords: Any) -> None:
    with _starting_workers():
        make(*arguments, **keywords)


def _call_pool(
    call: _Method, pool: object, /, func: _Method, *arguments: Any, **keywords: Any
) -> Any:
    return call(pool, _as_task(func), *arguments, **keywords)


def _run_handle(run: _Method, handle: Any) -> None:
    """An event loop runs each callback, and each step of a task, through a handle."""
    # A scope round the loop covers all that it runs, but not one that its thread was started in.
    around = [entry for entry in current() if entry.thread is local.thread]
    openings = {entry.opening for entry in around}
    own = (
        each for each in handle._context.get(context_entries, ()) if each.opening not in openings
    )
    run_inheriting((*around, *own), lambda: run(handle))


def _wrap(owner: type, name: str, hook: _Method) -> None:
    method = getattr(owner, name)
    if getattr(
        method, "_passes_scopes", False
    ):  # Two threads have opened their first scope at once.
        return

    @functools.wraps(method)
    def hooked(*arguments: Any, **keywords: Any) -> Any:
        return hook(method, *arguments, **keywords)

    vars(hooked)["_passes_scopes"] = True
    setattr(owner, name, hooked)


@functools.cache
def install() -> None:
    """For when a scope opens. Until then no module is changed, or even imported."""
    import asyncio
    from multiprocessing.pool import ThreadPool

    hooks: list[tuple[type, str, _Method]] = [
        (threading.Thread, "start", _start_thread),
        (asyncio.Handle, "_run", _run_handle),
        (ThreadPool, "__init__", _make_pool),
        *((ThreadPool, name, _call_pool) for name in _THREAD_POOL_CALLS),
    ]
    with contextlib.suppress(RuntimeError):  # Python is shutting down, and allows no executor.
        from concurrent.futures import ThreadPoolExecutor

        hooks.append((ThreadPoolExecutor, "submit", _submit))
    for owner, name, hook in hooks:
        _wrap(owner, name, hook)
