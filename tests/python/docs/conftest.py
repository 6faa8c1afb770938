import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from memlane._cli import main

ROOT = Path(__file__).parents[3]
sys.path.append(str(ROOT / "tests/docs"))  # For `manual`, which the C++ tests use too.
WIDE = "500"  # Columns, so that no table folds a long path.


@pytest.fixture
def run(tmp_path):
    """Runs a command in the test's own folder, where `python` and `memlane` are those under test."""
    programs = tmp_path / "bin"
    programs.mkdir()
    for name, arguments in (("python", ""), ("memlane", "-m memlane")):
        (programs / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" {arguments} "$@"\n')
        (programs / name).chmod(0o755)
    packages = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    environment = os.environ | {
        "COLUMNS": WIDE,
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, packages)),
    }
    (tmp_path / "examples").symlink_to(ROOT / "examples")

    def run(command, status=0):
        ended = subprocess.run(
            ["bash", "-ec", command],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            timeout=240,
            check=False,
        )
        assert ended.returncode == status, ended.stdout + ended.stderr
        return ended

    return run


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a `memlane` command that starts no program. In this process, that is far quicker."""
    (tmp_path / "snapshot.pickle").symlink_to(ROOT / "tests/python/trace/torch_snapshot_oom.pickle")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", WIDE)
    monkeypatch.setenv("MEMLANE_LIMIT", "")  # So that what --limit sets is undone.

    def command(line, status=0):
        monkeypatch.setattr(sys, "argv", shlex.split(line))
        with pytest.raises(SystemExit) as ending:
            main()
        output = capsys.readouterr()
        assert (ending.value.code or 0) == status, output.err
        return output

    return command
