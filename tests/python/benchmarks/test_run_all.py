"""run_all.py, on a build folder whose programs are shell scripts."""

import json
import os
import select
import subprocess
import sys

import pytest
from suite.parts import FOLDER, PARTS, REPLAY, parse_smem

TRANSFERS = "benchmarks/memlane_transfers"
DIAGNOSTICS = "benchmarks/memlane_diagnostics"
DESCRIBING = """
if [ "$1" = --describe ]; then
  device=${3:-${MEMLANE_DEVICE:-cpu}}
  echo "{\\"device\\": \\"$device\\", \\"model\\": \\"model of $device\\"}"
  exit
fi
"""


class Build:
    def __init__(self, folder):
        self.folder = folder
        self.results = folder / "results.json"
        self.add(REPLAY, DESCRIBING + 'echo "{\\"option\\": \\"$3\\"}" > "$2"')

    def add(self, program, script):
        path = self.folder / program
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def command(self, options):
        # With no site-packages, as on a machine where nothing is installed.
        start = [sys.executable, "-ES", FOLDER / "run_all.py", "--build", self.folder]
        return [*start, "--device", "cpu", *options.split()]

    def run(self, options=""):
        done = subprocess.run(self.command(options), capture_output=True, text=True, check=False)
        self.errors = done.stderr
        return done.returncode

    def records(self, *fields):
        records = json.loads(self.results.read_text())["records"]
        return [tuple(record[field] for field in fields) for record in records]


@pytest.fixture
def build(tmp_path):
    return Build(tmp_path)


def test_it_goes_on_past_parts_that_fail_or_cannot_run(build):
    build.add(TRANSFERS, "echo first; echo no luck >&2; exit 3")
    assert build.run() == 1
    outcomes = {part: rest for part, *rest in build.records("part", "status", "reason", "data")}
    assert list(outcomes) == [part.name for part in PARTS]
    assert outcomes["live-blocks"] == ["ok", None, {"option": "--live-blocks"}]
    assert outcomes["transfers"] == ["failed", "it exited with status 3: no luck", None]
    assert outcomes["diagnostics"] == ["skipped", f"{DIAGNOSTICS} was not built", None]
    assert outcomes["pages"] == ["skipped", "it needs a GPU", None]
    assert outcomes["replay-scale"] == ["skipped", "this Python lacks memlane", None]
    assert outcomes["least-limit"][0] == "ok"
    assert build.run("--skip transfers") == 0
    assert build.run("--only frameworks") == 1


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("true", "it gave no figures"),
        ("kill -9 $$", "it died: Killed"),
        ("""echo '{"failures": ["a bad byte"]}' > "$2"; exit 1""", "a bad byte"),
    ],
)
def test_a_failure_has_its_reason(build, script, reason):
    build.add(TRANSFERS, script)
    assert build.run("--only transfers") == 1
    assert build.records("reason")[0][0].startswith(reason)


def test_merging_keeps_other_parts_other_devices_and_good_figures(build):
    def measure(script, options=""):
        build.add(DIAGNOSTICS, script)
        build.run(f"--only diagnostics {options}")
        return build.records("status", "data")[1:]

    build.run("--only replay")
    measure("echo 1", "--device cuda:0")
    assert measure("echo 2") == [("ok", 1), ("ok", 2)]
    measure("exit 1")
    assert measure("exit 1") == [("ok", 1), ("ok", 2), ("failed", None)]
    assert measure("echo 3") == [("ok", 1), ("ok", 3)]
    assert build.records("part")[0] == ("replay",)


def test_time_limits_stop_a_part_and_skip_the_rest(build):
    build.add(TRANSFERS, "sleep 600")
    assert build.run("--only transfers --timeout 0.01") == 1
    assert build.run("--only replay --budget 1e-9") == 1
    reasons = ["it did not end within 0.01 s", "the budget was spent"]
    assert [reason for (reason,) in build.records("reason")] == reasons


def test_stopping_the_run_stops_a_parts_children_and_keeps_the_figures(build):
    os.mkfifo(pipe := build.folder / "pipe")
    build.add(TRANSFERS, f"echo so far; sleep 600 > {pipe} & wait")
    command = build.command("--only replay,transfers")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process, pipe.open() as held_by_child:
        process.terminate()
        assert select.select([held_by_child], [], [], 60)[0], "the child is still running"
        assert process.stdout.read().endswith(b"so far\n")
    assert build.records("part", "status") == [("replay", "ok")]


def test_bad_input_is_refused_before_anything_runs(build):
    for options, message in {
        "--only replay,other": "there is no 'other'",
        "--budget 0": "not a time above zero",
        "--build absent": "memlane_replay is missing",
        f"--json {build.folder}/absent/out.json": "No such file",
    }.items():
        assert build.run(options) == 2
        assert message in build.errors
    build.results.write_text('{"mine": 1}')
    assert build.run() == 2
    assert build.results.read_text() == '{"mine": 1}'


def test_the_shared_memory_programs_lines_are_parsed():
    """They are made from its own formats, since it runs only on a GPU."""
    source = (FOLDER.parent / "examples/smem/checks/examples.cuh").read_text()
    times, rate = (piece.partition("\\n")[0] for piece in source.split('printf("time')[1:])
    assert '" uses " + std::to_string(used) + " registers, and by hand "' in source
    lines = [f"ok     it uses {count} registers, and by hand {count + 1}" for count in (10, 20, 30)]
    lines += ["time" + times % (ms, 2 * ms, 0.5) for ms in (1, 2, 3)]
    figures = parse_smem("\n".join([*lines, "time" + rate % (2000, 96.5)]))
    product = {"ms": 2, "by_hand_ms": 4, "registers": 20, "by_hand_registers": 21}
    assert figures["kernels"]["the matrix product"] == product
    assert (figures["transpose_gb_s"], figures["percent_of_copy"]) == (2000, 96.5)
    with pytest.raises(ValueError, match="lacks"):
        parse_smem("\n".join(lines))
