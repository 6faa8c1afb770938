"""The package as a whole: its import, files and stubs."""

import ast
import subprocess
import sys
from pathlib import Path

import memlane
from memlane import _core

STUB = ast.parse(Path(_core.__file__).with_name("_core.pyi").read_text())
ANY_OBJECT = {"__eq__.arg", "__exit__.args", "borrow.owner", "from_dlpack.arg0"}


def test_import_loads_no_framework_and_no_driver():
    code = "import sys, memlane; print(*sys.modules, open('/proc/self/maps').read())"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True)
    heavy = {"numpy", "torch", "cupy", "numba", "jax", "asyncio"}
    assert not heavy & set(loaded.split())
    assert "libmemlane" in loaded and "libcuda" not in loaded


def test_an_extension_finds_the_library():
    assert Path(memlane.get_include(), "memlane", "memlane.hpp").is_file()
    assert Path(memlane.get_library_dir(), "libmemlane.so").is_file()
    assert Path(memlane.get_cmake_dir(), "memlaneConfig.cmake").is_file()


def test_the_stub_has_every_public_name():
    declared = {getattr(node, "name", None) for node in STUB.body}
    public = {name for name in vars(_core) if not name.startswith("_")}
    assert public <= declared and public <= set(memlane.__all__)


def test_the_stub_has_a_type_for_all_that_does_not_take_any_object():
    loose = set()
    for function in ast.walk(STUB):
        if isinstance(function, ast.FunctionDef):
            arguments = [each for each in ast.walk(function.args) if isinstance(each, ast.arg)]
            types = {each.arg: each.annotation for each in arguments} | {"return": function.returns}
            for name, type_ in types.items():
                if type_ and ast.unparse(type_) in ("object", "object | None"):
                    loose.add(f"{function.name}.{name}")
    assert {each for each in loose if not each.endswith(".dtype")} == ANY_OBJECT
