"""The package as a whole: its import, files and stubs."""

import ast
import enum
import re
import subprocess
import sys
from pathlib import Path

import memlane
from memlane import _core

STUBS = Path(_core.__file__).with_name("_stubs")
UNBOUND = ("__buffer__", "__exit__", "__hash__")  # Their signatures are Python's own.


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


def public(names):
    return {name for name in names if not name.startswith("_")}


def parameters(function):
    """Names, and whether each has a default, for the positional and the keyword-only ones."""
    arguments = function.args
    positional = [each.arg for each in arguments.args if each.arg != "self"]
    keywords = [each.arg for each in arguments.kwonlyargs]
    return positional, len(arguments.defaults), keywords, list(map(bool, arguments.kw_defaults))


def compare(stub, actual):
    declared = {}
    for node in stub.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            declared[node.name] = node
        elif isinstance(node, ast.Assign) and isinstance(actual, enum.EnumMeta):
            assert actual[node.targets[0].id].value == node.value.value
            declared[node.targets[0].id] = node
    members = actual.__members__ if isinstance(actual, enum.EnumMeta) else vars(actual)
    assert public(declared) == public(members), actual

    for name, node in declared.items():
        member = vars(actual).get(name)
        if isinstance(node, ast.ClassDef) and member is not None:
            bases = [ast.unparse(base).split(".")[-1] for base in node.bases] or ["object"]
            assert bases == [base.__name__ for base in member.__bases__]
            compare(node, member)
        elif isinstance(node, ast.FunctionDef) and name not in UNBOUND:
            is_property = "property" in map(ast.unparse, node.decorator_list)
            assert is_property == isinstance(member, property), name
            if not is_property:
                signature = re.sub(r"\\=?\d+", "0", member.__nb_signature__[0][0])
                assert parameters(ast.parse(signature + ": ...").body[0]) == parameters(node), name


def test_the_stub_matches_the_module():
    compare(ast.parse("".join(each.read_text() for each in STUBS.glob("*.pyi"))), _core)
    assert public(vars(_core)) <= set(memlane.__all__)
