"""Compiles a plug-in once, into a cache that many processes may share."""

import contextlib
import ctypes
import fcntl
import hashlib
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from memlane._core import __version__
from memlane._frameworks.toolchain import BuildError, Recipe, find_compiler
from memlane._paths import get_include

_ERROR_LINES = 20
#: Long enough that the ranks and workers of one job do not each fail in turn.
_FAILURE_HOLDS_S = 600


@dataclass(frozen=True)
class Plugin:
    name: str  # As in `memlane.NAME`.
    framework: str  # As people spell it.
    version: str
    #: What else tells this build of the framework from others. It has no path in it.
    facts: tuple[object, ...]
    source_folder: Path
    recipe: Callable[[], Recipe]


def _cache_root() -> Path:
    if named := os.environ.get("MEMLANE_CACHE_DIR"):
        return Path(named).absolute()
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "memlane"
    except RuntimeError:
        raise BuildError("there is no home folder for the cache: set MEMLANE_CACHE_DIR") from None


def _fingerprint(plugin: Plugin) -> str:
    """Of all that the binary depends on. It has no path in it, so a built cache can be moved."""
    facts = [__version__, plugin.version, *plugin.facts]
    digest = hashlib.sha256(repr([*facts, platform.machine(), platform.libc_ver()]).encode())
    headers = Path(get_include()) / "memlane"
    for path in (*sorted(plugin.source_folder.rglob("*.*")), *sorted(headers.rglob("*.hpp"))):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The system lets go of the lock if its holder dies. Without one, work is only repeated."""
    with open(folder / "lock", "a") as file:
        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _age_s(path: Path) -> float:
    return time.time() - path.stat().st_mtime


def _run_together(commands: list[list[str]], log: Path) -> None:
    with log.open("wb") as output, contextlib.ExitStack() as running:
        processes = []
        for command in commands:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.STDOUT
            )
            running.enter_context(process)
            running.callback(process.kill)
            processes.append(process)
        statuses = [process.wait() for process in processes]
    if any(statuses):
        lines = log.read_text(errors="replace").splitlines()
        errors = [line for line in lines if "error" in line] or lines
        raise BuildError("\n".join([f"{commands[0][0]} failed:", *errors[:_ERROR_LINES]]))


def _compile(plugin: Plugin, target: Path, compiler: list[str]) -> None:
    flags = plugin.recipe()
    print(
        f"memlane: compiling for {plugin.framework} {plugin.version}, once",
        file=sys.stderr,
        flush=True,
    )
    with tempfile.TemporaryDirectory(dir=target.parent) as name:
        work = Path(name)
        objects = {
            source: work / f"{source.stem}.o" for source in plugin.source_folder.glob("*.cpp")
        }
        _run_together(
            [
                [*compiler, *flags.compile_flags, "-c", str(source), "-o", str(output)]
                for source, output in objects.items()
            ],
            work / "log",
        )
        linked = work / target.name
        link = [*compiler, *map(str, objects.values()), *flags.link_flags, "-o", str(linked)]
        _run_together([link], work / "log")
        # No other process can find it half written, even after a crash.
        with linked.open("rb") as file:
            os.fsync(file.fileno())
        linked.replace(target)


def find_or_build(plugin: Plugin, *, retries: bool) -> Path:
    """Without `retries`, a compile that failed a short while ago is not tried again."""
    folder = _cache_root() / f"{plugin.name}-{plugin.version}-{_fingerprint(plugin)}"
    target = folder / f"memlane_{plugin.name}.so"
    try:
        if target.is_file():
            return target
        compiler = find_compiler()
        failure = folder / f"failed-{hashlib.sha256(repr(compiler).encode()).hexdigest()[:8]}"
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder):
            if target.is_file():
                return target
            if not retries and failure.is_file() and _age_s(failure) < _FAILURE_HOLDS_S:
                raise BuildError(f"{failure.read_text()}\n`memlane build` tries again.")
            try:
                _compile(plugin, target, compiler)
            except BuildError as error:
                failure.write_text(str(error))
                raise
    except OSError as error:
        raise BuildError(f"cannot build in {folder} (set MEMLANE_CACHE_DIR): {error}") from error
    return target


def load(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise BuildError(
            f"the plug-in could not be loaded; delete {path.parent} ({error})"
        ) from error
