"""Scopes in coroutines, generators and threads."""

import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor

import pytest

import memlane


def tag():
    """The scope that an allocation gets here."""
    pool = memlane.Pool("cpu")
    pool.allocate(1)
    return pool.snapshot()[0].scope


def elsewhere(function, *arguments):
    with ThreadPoolExecutor(1) as threads:
        return threads.submit(function, *arguments).result()


def run_together(*coroutines):
    async def gather():
        return await asyncio.gather(*coroutines)

    return asyncio.run(gather())


def test_a_task_nests_in_its_own_scopes_only():
    async def serve(name):
        seen = set()
        for _ in range(3):
            with memlane.scope(name):
                seen.add(tag())
                await asyncio.sleep(0)
                with memlane.scope("step"):
                    seen.add(tag())
        return seen

    with memlane.scope("all"):
        assert run_together(serve("a"), serve("b")) == [
            {"all/a", "all/a/step"},
            {"all/b", "all/b/step"},
        ]
        assert tag() == "all"
    assert tag() == ""


def test_a_decorated_coroutine_has_its_scopes_only_while_it_runs():
    @memlane.scope("serve")
    async def serve(name):
        with memlane.scope(name):
            await asyncio.sleep(0)
            inside = tag()
        await asyncio.sleep(0)
        return inside, tag()

    async def bystander():
        return tag()

    assert inspect.iscoroutinefunction(serve)
    assert run_together(serve("a"), serve("b"), bystander()) == [
        ("serve/a", "serve"),
        ("serve/b", "serve"),
        "",
    ]


def test_a_decorated_generator_takes_its_scope_to_any_thread():
    seen = []

    @memlane.scope("load")
    def load():
        try:
            seen.append((yield tag()))
            yield tag()
        except KeyError:
            yield tag()
        finally:
            seen.append(tag())

    batches = load()
    assert (next(batches), tag()) == ("load", "")
    assert elsewhere(batches.send, "sent") == "load"
    with memlane.scope("retry"):
        assert (batches.throw(KeyError()), tag()) == ("retry/load", "retry")
    batches.close()
    assert (seen, tag()) == (["sent", "load"], "")


def test_an_async_generator_cannot_be_decorated():
    async def stream():
        yield

    with pytest.raises(TypeError, match="async generator"):
        memlane.scope("stream")(stream)


def holding(name):
    with memlane.scope(name):
        yield


def test_a_scope_that_ends_on_another_thread_leaves_its_first():
    with memlane.scope("outer"):
        held = holding("inner")
        next(held)
        assert tag() == "outer/inner"
        elsewhere(held.close)
        assert tag() == "outer"
    assert tag() == ""


def test_a_scope_may_outlive_its_thread():
    held = holding("inner")
    elsewhere(next, held)
    with memlane.scope("mine"):
        held.close()
        assert tag() == "mine"


def test_a_worker_does_not_keep_the_scopes_of_a_context_that_it_was_lent():
    async def lend():
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(1))
        with memlane.scope("task"):
            inside = await asyncio.to_thread(memlane.scope("work")(tag))
            return inside, await loop.run_in_executor(None, tag)

    assert asyncio.run(lend()) == ("task/work", "")
