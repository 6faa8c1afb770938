"""`memlane run`: sets up the environment, then becomes the program.

Arguments, input, signals and the exit status therefore need no passing on. `startup/` does the
rest, in every Python process that inherits the environment.
"""

import enum
import os
import shutil
import signal
import sys
import sysconfig
from pathlib import Path
from typing import Annotated

import typer

import memlane
from memlane._cli.text import CommandError

_STARTUP = str(Path(__file__).with_name("startup"))


class Framework(str, enum.Enum):
    torch = "torch"
    cupy = "cupy"
    numba = "numba"
    rmm = "rmm"
    jax = "jax"


def _is_script(path: str) -> bool:
    if os.path.isdir(path):
        return os.path.exists(os.path.join(path, "__main__.py"))
    if not os.path.exists(path):
        return False
    if path.endswith((".py", ".pyz", ".pyc", ".zip")) or not os.access(path, os.X_OK):
        return True
    if not os.path.isfile(path):
        return True
    with open(path, "rb") as file:
        return not file.read(4).startswith((b"#!", b"\x7fELF"))


def _command_for(program: str, is_module: bool) -> list[str]:
    if is_module:
        return [sys.executable, "-m", program]
    if program == "-":
        return [sys.executable, "-"]
    if _is_script(program):
        return [sys.executable, *(["--"] if program.startswith("-") else []), program]
    # This environment's commands come first, whether or not it is activated.
    folders = [sysconfig.get_path("scripts"), *os.get_exec_path(), os.curdir]
    found = shutil.which(program, path=os.pathsep.join(folders))
    if found is None:
        raise CommandError(f"run: there is no script or command named {program!r}", 127)
    return [found]


def _check_settings(limit: str | None) -> None:
    """A bad one would otherwise show only at the program's first allocation."""
    if limit is not None:
        if not limit.strip():
            raise CommandError("--limit: expected a size such as 4096, 512MiB or 8GB", 2)
        os.environ["MEMLANE_LIMIT"] = limit
    try:
        memlane.Pool(memlane.Device.cpu())
    except ValueError as error:
        message = str(error) if limit is None else str(error).replace("MEMLANE_LIMIT", "--limit")
        raise CommandError(message, 2) from None


def run(
    command: Annotated[
        list[str],
        typer.Argument(
            metavar="PROGRAM",
            help="A Python script, or a command such as torchrun, and its arguments.",
        ),
    ],
    is_module: Annotated[bool, typer.Option("-m", help="PROGRAM names a module.")] = False,
    limit: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="The most that a process reserves on each GPU: 8GiB."),
    ] = None,
    skip: Annotated[
        list[Framework] | None,
        typer.Option(metavar="NAME", help="Leave torch, cupy, numba, rmm or jax as it is."),
    ] = None,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print no summary.")] = False,
) -> None:
    """Run a program with memlane under the frameworks that it imports."""
    arguments = [*_command_for(command[0], is_module), *command[1:]]
    _check_settings(limit)

    inherited = os.environ.get("PYTHONPATH")
    folders = inherited.split(os.pathsep) if inherited else []
    os.environ["PYTHONPATH"] = os.pathsep.join(
        [_STARTUP, *(folder for folder in folders if folder != _STARTUP)]
    )
    os.environ["_MEMLANE_RUN_SKIP"] = ",".join(framework.value for framework in skip or [])
    os.environ["_MEMLANE_RUN_SUMMARY"] = "" if quiet else str(os.getpid())

    # Python ignores these for itself, and a command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(arguments[0], arguments)
    except OSError as error:
        raise CommandError(f"run: cannot start {arguments[0]!r}: {error.strerror}", 126) from None
