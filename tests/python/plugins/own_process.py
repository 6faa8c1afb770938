"""Runs a test in a new Python, since a plug-in stays installed for the rest of a process."""

import functools
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest


def needs(module):
    return pytest.mark.skipif(not importlib.util.find_spec(module), reason=f"needs {module}")


def in_own_process(**environment):
    """The test's parameters must be literals. Anything on standard error fails it too."""

    def decorate(test):
        @functools.wraps(test)
        def run(**parameters):
            folder = str(Path(__file__).parent)
            code = (
                f"import sys; sys.path.insert(0, {folder!r}); import {test.__module__} as tests; "
                f"tests.{test.__name__}.__wrapped__(**{parameters!r})"
            )
            done = subprocess.run(
                [sys.executable, "-Xfaulthandler", "-Wignore", "-c", code],
                env=os.environ | environment,
                capture_output=True,
                text=True,
                timeout=90,
                check=False,
            )
            assert (done.returncode, done.stderr) == (0, ""), done.stderr

        return run

    return decorate


# With "cpu", the framework's own classes run over memlane's CPU device.
on_cpu_and_gpu = pytest.mark.parametrize(
    "where", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)]
)
