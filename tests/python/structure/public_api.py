"""Describes the public API as lines of text, which `frozen/` keeps.

Only what the manual documents is frozen, and nothing in those files may be removed or changed.
After documenting a new name, run this file with the built package on PYTHONPATH: it adds the new
lines, and removes none. The one exception is a call that gains an optional last parameter, whose
old line is then deleted by hand.
"""

import enum
import functools
import importlib
import inspect
import re
import subprocess
import types
from pathlib import Path

import typer

import memlane
from memlane._cli.app import app

ROOT = Path(__file__).parents[3]
FROZEN = Path(__file__).with_name("frozen")
PLUGINS = ("cupy", "dask", "numba", "rmm", "safetensors", "torch")

_PAGES_FOR_CONTRIBUTORS = {"architecture", "benchmarks", "contributing", "performance"}
_SHORT_SPELLINGS = {
    r"\[abi:cxx11\]|__cxx11::|memlane::": "",
    r"std::basic_string<char, std::char_traits<char>, std::allocator<char> >": "std::string",
    r"std::basic_(string_view|ostream)<char, std::char_traits<char> >": r"std::\1",
    r", 18446744073709551615ul>": ">",
    r" >": ">",
}


def _parameters(function):
    """Names, kinds and defaults. The annotations are the stubs' business."""
    if hasattr(function, "__nb_signature__"):
        ((text, _, defaults),) = function.__nb_signature__
        text = re.sub(r"\\=?(\d+)", r"defaults[\1]", text)
        names = {"defaults": defaults}
        exec(f"from __future__ import annotations\n{text}: ...", names)  # noqa: S102
        function = names[function.__name__]
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([each.replace(annotation=each.empty) for each in parameters])


def _describe_class(path, kind):
    ours = [each for each in kind.__mro__ if each.__module__.startswith("memlane")]
    yield f"{path}: class({kind.__mro__[len(ours)].__name__})"
    if issubclass(kind, enum.Enum):
        yield from (f"{path}.{each.name} = {each.value}" for each in kind)
        return
    members = {name: member for each in reversed(ours) for name, member in vars(each).items()}
    for name, member in members.items():
        is_private = name.startswith("_") and not name.endswith("__")
        # Python makes those wrappers of a type's slots, and which depends on its version.
        if is_private or name == "__new__" or isinstance(member, types.WrapperDescriptorType):
            continue
        if isinstance(member, property):
            yield f"{path}.{name}: property"
        elif callable(member):
            yield f"{path}.{name}{_parameters(member)}"
        elif not name.startswith("_"):
            yield f"{path}.{name} = {member!r}"


def python_names(module):
    for name in module.__all__:
        path, member = f"{module.__name__}.{name}", getattr(module, name)
        if isinstance(member, type):
            yield from _describe_class(path, member)
        else:
            yield f"{path}{_parameters(member) if callable(member) else ''}"


def exported_symbols():
    """The functions that the library defines for others."""
    library = Path(memlane.get_library_dir(), "libmemlane.so")
    listing = subprocess.check_output(["nm", "-DC", "--defined-only", library], text=True)
    return set(re.findall(r"^\w+ T (.*)", listing, re.MULTILINE))


def library_functions():
    for symbol in exported_symbols():
        # `MemoryRange` holds the members that buffers and views share.
        if re.match(r"memlane::(?!detail::(?!MemoryRange::))", symbol):
            for long, short in _SHORT_SPELLINGS.items():
                symbol = re.sub(long, short, symbol)
            yield symbol


def command_and_variables():
    top = typer.main.get_command(app)
    for name, command in [("", top), *top.commands.items()]:
        for parameter in command.params:
            if parameter.param_type_name == "argument":
                spellings = [parameter.metavar]
            else:
                spellings = [each + ("" if parameter.is_flag else "=") for each in parameter.opts]
            yield from (" ".join(filter(None, ["memlane", name, each])) for each in spellings)
        yield f"memlane {name}".strip()
    for source in (*ROOT.glob("src/**/*.?pp"), *ROOT.glob("python/memlane/**/*.py")):
        yield from re.findall(r'"(MEMLANE_[A-Z_]+)"', source.read_text())


@functools.cache
def _words_of_the_manual():
    """Those in its code spans and blocks."""
    pages = [each for each in ROOT.glob("docs/*.md") if each.stem not in _PAGES_FOR_CONTRIBUTORS]
    text = "\n".join(each.read_text() for each in (ROOT / "README.md", *pages))
    return set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))))


def documented(lines):
    """Those whose own name the manual spells out, and that take no type of `detail`."""
    for line in lines:
        name, *rest = re.split(r"\(|: | = ", line, maxsplit=1)
        if re.findall(r"\w+", name)[-1] in _words_of_the_manual() and "detail::" not in str(rest):
            yield line


def frozen(name):
    return set((FROZEN / name).read_text().splitlines())


if __name__ == "__main__":
    modules = [memlane, *(importlib.import_module(f"memlane.{name}") for name in PLUGINS)]
    for file, lines in {
        "python.txt": (line for module in modules for line in python_names(module)),
        "library.txt": library_functions(),
        "command.txt": command_and_variables(),
    }.items():
        promised = frozen(file) | {*documented(lines)}
        (FROZEN / file).write_text("".join(f"{line}\n" for line in sorted(promised)))
