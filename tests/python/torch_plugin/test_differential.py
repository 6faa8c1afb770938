"""The same random programs on PyTorch's allocator and on memlane."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

PROGRAMS = 1000


@pytest.mark.timeout(600)
@pytest.mark.parametrize("memory", ["roomy", "tight"])
def test_random_programs_read_the_same_bytes(memory):
    plain = [sys.executable, Path(__file__).with_name("random_program.py"), str(PROGRAMS), memory]
    theirs, ours = (
        json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        for command in (plain, [sys.executable, "-m", "memlane", "run", "-q", "--strict", *plain])
    )
    assert (theirs["allocator"], theirs["wrong"]) == ("native", [])
    assert (ours["allocator"], ours["wrong"], ours["failures"]) == ("memlane", [], 0)
    assert ours["digest"] == theirs["digest"]
