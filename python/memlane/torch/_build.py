"""Builds the plug-in once, into a cache that many processes may share."""

import contextlib
import fcntl
import hashlib
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from memlane._core import __version__
from memlane._paths import get_include
from memlane.torch._compiler import (
    SOURCE_FOLDER,
    BuildError,
    find_compiler,
    recipe,
    require_supported_torch,
)

_LIBRARY_NAME = "memlane_torch.so"
_ERROR_LINES = 20
#: Long enough that the ranks and workers of one job do not each fail in turn.
_FAILURE_HOLDS_S = 600


def _cache_root() -> Path:
    if named := os.environ.get("MEMLANE_CACHE_DIR"):
        return Path(named).absolute()
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "memlane"
    except RuntimeError:
        raise BuildError("there is no home folder for the cache: set MEMLANE_CACHE_DIR") from None


def _fingerprint() -> str:
    """Of all that the binary depends on. It has no path in it, so a built cache can be moved."""
    facts = [__version__, torch.__version__, torch.version.git_version, torch.version.cuda]
    digest = hashlib.sha256(repr([*facts, platform.machine(), platform.libc_ver()]).encode())
    headers = Path(get_include()) / "memlane"
    for path in (*sorted(SOURCE_FOLDER.rglob("*.*")), *sorted(headers.rglob("*.hpp"))):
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


def _compile(target: Path, compiler: list[str]) -> None:
    flags = recipe()
    print(f"memlane: compiling for PyTorch {torch.__version__}, once", file=sys.stderr, flush=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as name:
        work = Path(name)
        objects = {source: work / f"{source.stem}.o" for source in SOURCE_FOLDER.glob("*.cpp")}
        _run_together(
            [
                [*compiler, *flags.compile_flags, "-c", str(source), "-o", str(output)]
                for source, output in objects.items()
            ],
            work / "log",
        )
        linked = work / _LIBRARY_NAME
        link = [*compiler, *map(str, objects.values()), *flags.link_flags, "-o", str(linked)]
        _run_together([link], work / "log")
        # No other process can find it half written, even after a crash.
        with linked.open("rb") as file:
            os.fsync(file.fileno())
        linked.replace(target)


def find_or_build(*, retries: bool) -> Path:
    """Without `retries`, a compile that failed a short while ago is not tried again."""
    require_supported_torch()
    folder = _cache_root() / f"torch-{torch.__version__}-{_fingerprint()}"
    target = folder / _LIBRARY_NAME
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
                _compile(target, compiler)
            except BuildError as error:
                failure.write_text(str(error))
                raise
    except OSError as error:
        raise BuildError(f"cannot build in {folder} (set MEMLANE_CACHE_DIR): {error}") from error
    return target


def build() -> Path:
    """Compiles the plug-in for the installed PyTorch, unless it is cached, and gives its path.

    It needs no GPU. Raises `BuildError`.
    """
    return find_or_build(retries=True)
