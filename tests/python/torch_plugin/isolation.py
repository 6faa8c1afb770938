"""Runs a test in a process of its own, because PyTorch's allocator can be chosen only once."""

import functools
import importlib.util
import inspect
import multiprocessing
import traceback

import pytest

TIME_OUT_S = 240


def _child(path, name, arguments, installs, answer):
    try:
        spec = importlib.util.spec_from_file_location("isolated_test", path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        if installs:
            import torch

            import memlane.torch

            memlane.torch.install()
            assert torch.cuda.get_allocator_backend() == "memlane"
        inspect.unwrap(getattr(module, name))(**arguments)
    except BaseException:  # noqa: BLE001 (it is reported by the parent)
        answer.send(traceback.format_exc())
    else:
        answer.send(None)


def isolated(test=None, *, installs=True):
    if test is None:
        return functools.partial(isolated, installs=installs)

    @functools.wraps(test)
    def run(**arguments):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["torch", "pytest"])
        receiver, sender = context.Pipe(duplex=False)
        task = (inspect.getfile(test), test.__name__, arguments, installs, sender)
        child = context.Process(target=_child, args=task)
        child.start()
        sender.close()
        try:
            assert receiver.poll(TIME_OUT_S), "the test did not end"
            try:
                failure = receiver.recv()
            except EOFError:
                failure = None
            if failure:
                pytest.fail(failure, pytrace=False)
            child.join(TIME_OUT_S)
            assert child.exitcode == 0
        finally:
            child.kill()

    return run


def stall(milliseconds=200):
    """Holds up the current stream."""
    import torch

    torch.cuda._sleep(milliseconds * 2_000_000)
