"""The documented API only grows. `public_api.py` says how to add to it."""

import os
import shlex
import subprocess

import public_api
import pytest
from public_api import FROZEN, PLUGINS, ROOT, frozen

import memlane


def check(present, promised):
    present = set(present)
    assert sorted(promised - present) == [], "these are frozen, and were removed or changed"
    assert sorted(set(public_api.documented(present)) - promised) == [], (
        "these are new in the manual: freeze them by running tests/python/structure/public_api.py"
    )


def module_of(line):
    owner = line.split(".")[1]
    return f"memlane.{owner}" if owner in PLUGINS else "memlane"


@pytest.mark.parametrize("name", ["memlane", *(f"memlane.{each}" for each in PLUGINS)])
def test_python_names(name):
    if needed := {"memlane.dask": "distributed", "memlane.torch": "torch"}.get(name):
        pytest.importorskip(needed)
    module = pytest.importorskip(name)
    promised = {line for line in frozen("python.txt") if module_of(line) == name}
    check(public_api.python_names(module), promised)


def test_the_package_shows_only_its_api():
    shown = {name for name in dir(memlane) if not name.startswith("_")}
    assert shown - set(PLUGINS) == set(memlane.__all__) - {"__version__"}
    package = ROOT / "python" / "memlane"
    modules = [*package.glob("[!_]*.py"), *(each.parent for each in package.glob("[!_]*/*.py"))]
    assert {each.stem for each in modules} == set(PLUGINS)


def test_the_command_and_the_variables():
    check(public_api.command_and_variables(), frozen("command.txt"))


def test_the_library_s_functions():
    check(public_api.library_functions(), frozen("library.txt"))


def test_the_library_exports_no_private_state():
    assert [each for each in public_api.exported_symbols() if "::State::" in each] == []


def test_what_is_only_in_headers():
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    flags = ["-std=c++20", "-fsyntax-only", "-Wextra", "-Werror", f"-I{memlane.get_include()}"]
    subprocess.run([*compiler, *flags, FROZEN / "headers.cpp"], check=True)
