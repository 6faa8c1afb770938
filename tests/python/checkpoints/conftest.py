"""The hooks run on the CPU as they do on a GPU, but for `link.device_type`."""

import contextlib
import copy
import functools
import os
import sys

import pytest

import memlane


class Hooks:
    """A context in which the hooks are installed. It counts what memlane moves."""

    def __init__(self, device):
        self.device = device
        self.calls = []  # For each, the sizes of its ranges.
        self.failure = None  # What each call raises.

    def moved(self):
        return sum(map(sum, self.calls))

    def _count(self, function, ranges, *arguments, **keywords):
        if self.failure:
            raise copy.copy(self.failure)
        result = function(ranges, *arguments, **keywords)
        if ranges:
            self.calls.append([each[-1] for each in ranges])
        return result

    def __enter__(self):
        import torch

        from memlane.torch import _checkpoints
        from memlane.torch._checkpoints import link, reading, safetensors_load

        self.calls.clear()
        self._undo = contextlib.ExitStack()
        patch = self._undo.enter_context(pytest.MonkeyPatch.context())
        for name in (*_checkpoints._HOOKS, "transformers.core_model_loading"):
            if module := sys.modules.get(name):
                self._undo.callback(vars(module).update, dict(vars(module)))
        self._undo.callback(self._put_back_safe_open, safetensors_load.SafeOpen)
        patch.setattr(torch.nn.Module, "_apply", torch.nn.Module._apply)
        for name in ("_read_ranges", "_write_ranges", "_copy_ranges"):
            counted = functools.partial(self._count, getattr(memlane._core, name))
            patch.setattr(memlane._core, name, counted)
        patch.setattr(sys, "meta_path", list(sys.meta_path))
        patch.setattr(link, "device_type", torch.device(self.device).type)
        patch.setattr(reading, "_FIRST_BATCH", 4096)
        _checkpoints.install()
        return self

    @staticmethod
    def _put_back_safe_open(stand_in):
        for module in list(sys.modules.values()):
            if getattr(module, "__dict__", {}).get("safe_open") is stand_in:
                module.safe_open = stand_in.original

    def __exit__(self, *exception):
        self._undo.close()


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def hooks(request):
    return Hooks(request.param)


@pytest.fixture
def no_descriptor_leaks(hooks, tmp_path):
    yield
    links = (os.path.realpath(entry.path) for entry in os.scandir("/proc/self/fd"))
    assert [link for link in links if link.startswith(str(tmp_path))] == []
