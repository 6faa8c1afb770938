"""generate_stub.py LIBRARY... STUB writes the stub of the native module that lies beside STUB.

nanobind's stubgen writes it, with `patterns.txt` for what the bindings do not show. The bindings
take bare objects so that their errors can name the argument, and those then get `loose_types`.
"""

import ast
import ctypes
import importlib
import sys
import types
from pathlib import Path

from loose_types import ARGUMENTS, RESULTS
from nanobind.stubgen import StubGen, load_pattern_file

_LOOSE = ("object", "list", "tuple", "dict")


def _import(libraries: list[str], stub: Path) -> types.ModuleType:
    """Without the rest of the package, which a wheel's build does not have in one place."""
    for library in libraries:
        ctypes.CDLL(library)
    package = sys.modules["memlane"] = types.ModuleType("memlane")
    package.__path__ = [str(stub.parent)]
    module = importlib.import_module(f"memlane.{stub.stem}")
    if stub.stem == "_core":
        module.__name__ = "memlane"  # Its types say that they are the package's.
    return module


def _refined(given: ast.expr | None, table: dict[str, str], *path: str) -> ast.expr | None:
    """The table's type for the longest end of `path`, if `given` is loose."""
    text = ast.unparse(given) if given else "object"
    loose = text.removesuffix(" | None")
    ends = (".".join(path[start:]) for start in range(len(path)))
    precise = next((table[end] for end in ends if end in table), None)
    if loose not in _LOOSE or precise is None:
        return given
    return ast.parse(precise + text.removeprefix(loose), mode="eval").body


def _is_final(native: type) -> bool:
    try:
        types.new_class("Derived", (native,))
    except TypeError:
        return type(native).__module__ == "nanobind"
    return False


def _refine(scope: ast.Module | ast.ClassDef, native: object, *path: str) -> None:
    for node in scope.body:
        if isinstance(node, ast.ClassDef) and hasattr(native, node.name):
            if _is_final(getattr(native, node.name)):
                node.decorator_list.append(ast.Name("final"))
            _refine(node, getattr(native, node.name), node.name)
        elif isinstance(node, ast.FunctionDef):
            for each in ast.walk(node.args):
                if isinstance(each, ast.arg):
                    name = (*path, node.name, each.arg)
                    each.annotation = _refined(each.annotation, ARGUMENTS, *name)
            node.returns = _refined(node.returns, RESULTS, *path, node.name)


def main(libraries: list[str], stub: Path) -> None:
    module = _import(libraries, stub)
    patterns = load_pattern_file(str(Path(__file__).with_name("patterns.txt")))
    generator = StubGen(module, include_private=True, patterns=patterns)
    generator.put(module)
    tree = ast.parse(generator.get())
    _refine(tree, module)
    stub.write_text(ast.unparse(tree) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:-1], Path(sys.argv[-1]))
