"""A copy of the sources that can be edited, built and tested."""

import contextlib
import enum
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from model import ROOT, Edit, GoogleTest, PythonTest, Soak, Test

# Twice as long as a test waits for a stalled stream.
SECONDS_TO_HANG = 30
SOAK_SECONDS = 30
# The soak's own watchdog comes first.
SOAK_SECONDS_TO_HANG = 240
TARGETS = {
    GoogleTest: ["memlane_tests"],
    PythonTest: ["memlane_python", "memlane_fake_driver"],
    Soak: ["memlane_soak"],
}


class BuildError(Exception):
    pass


class Outcome(enum.Enum):
    PASSED = "passes"
    FAILED = "fails"
    CRASHED = "crashes"
    HUNG = "hangs"
    NOT_RUN = "did not run"


def _cmake(*arguments: str | Path) -> None:
    done = subprocess.run(["cmake", *arguments], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise BuildError(done.stdout + done.stderr)


class Scratch:
    def __init__(self, folder: Path) -> None:
        self.source, self.build = folder / "source", folder / "build"

    def copy_sources(self) -> None:
        """Only what differs is written, so that builds stay incremental."""
        command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        listed = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
        names = {Path(name) for name in listed if (ROOT / name).is_file()}
        for copy in list(self.source.rglob("*")):
            if copy.is_file() and copy.relative_to(self.source) not in names:
                copy.unlink()
        for name in names:
            copy, contents = self.source / name, (ROOT / name).read_bytes()
            if not copy.exists() or copy.read_bytes() != contents:
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(contents)

    def configure(self, tests: list[Test]) -> None:
        folders = {test.file().parent.name for test in tests if isinstance(test, GoogleTest)}
        settings = {
            "CMAKE_BUILD_TYPE": "Debug",
            "CMAKE_CXX_FLAGS_DEBUG": "-O0",
            "MEMLANE_BUILD_BENCHMARKS": "OFF",
            "MEMLANE_BUILD_EXAMPLES": "OFF",
            "MEMLANE_BUILD_PYTHON": any(isinstance(test, PythonTest) for test in tests),
            "MEMLANE_TEST_FOLDERS": ";".join(sorted(folders | {"scenarios"})),
            "Python_EXECUTABLE": sys.executable,
        }
        flags = [f"-D{name}={value}" for name, value in settings.items()]
        _cmake("-S", self.source, "-B", self.build, "-G", "Ninja", *flags)

    def build_for(self, tests: list[Test]) -> None:
        targets = {target for test in tests for target in TARGETS[type(test)]}
        _cmake("--build", self.build, "--target", *sorted(targets))

    @contextlib.contextmanager
    def edited(self, edits: list[Edit]) -> Iterator[None]:
        originals = {copy: copy.read_text() for copy in (self.source / e.file() for e in edits)}
        try:
            for edit in edits:
                copy = self.source / edit.file()
                copy.write_text(edit.apply(copy.read_text()))
            yield
        finally:
            for copy, text in originals.items():
                copy.write_text(text)

    def run(self, test: Test) -> tuple[Outcome, str]:
        """Gives the test's output too."""
        time_out = SECONDS_TO_HANG
        command: list[str | Path]
        if isinstance(test, Soak):
            command = [self.build / "tests/soak/memlane_soak", f"--on={test.on}"]
            command += [f"--seconds={SOAK_SECONDS}"]
            passed, failed, time_out = "passed", "FAILED", SOAK_SECONDS_TO_HANG
        elif isinstance(test, GoogleTest):
            command = [self.build / "tests/memlane_tests", "--driver=fake", "--gtest_fail_fast"]
            command += ["--gtest_brief=1", f"--gtest_filter={test.name}:{test.name}/*"]
            passed, failed = r"\[  PASSED  \] [1-9]", r"\[  FAILED  \]"
        else:
            command = [sys.executable, "-B", "-m", "pytest", "-xq", f"{test.file()}::{test.name}"]
            passed, failed = r"\b[1-9]\d* passed", r"\b1 failed"
        # Freed memory is overwritten, so that a use of it shows.
        variables = {"PYTHONPATH": str(self.build / "python"), "MALLOC_PERTURB_": "165"}
        with subprocess.Popen(
            command,
            cwd=self.source,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        ) as process:
            try:
                output, _ = process.communicate(timeout=time_out)
            except subprocess.TimeoutExpired:
                return Outcome.HUNG, ""
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        if process.returncode < 0:
            return Outcome.CRASHED, output
        if process.returncode == 0:
            return (Outcome.PASSED if re.search(passed, output) else Outcome.NOT_RUN), output
        return (Outcome.FAILED if re.search(failed, output) else Outcome.NOT_RUN), output
