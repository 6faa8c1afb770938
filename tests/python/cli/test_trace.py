"""Recordings of whole processes, read by a decoder that knows only the documented format."""

import collections
import os
import re
import select
import signal
import subprocess
import sys
import time

import pytest

PROCESS, SITE, ALLOCATE, FREE, FAIL, LIVE, END = 1, 4, 7, 8, 10, 13, 15
START = "import memlane, os, sys\npool = memlane.Pool('cpu', limit=1 << 24)\n"


def records(path):
    data = path.read_bytes()
    assert data[:12] == b"\x89memlane\r\n\x1a\x01"
    found = collections.defaultdict(list)
    at = 12
    while (end := at + 3 + int.from_bytes(data[at + 1 : at + 3], "little")) <= len(data):
        found[data[at]].append(data[at + 3 : end])
        at = end
    return found


def test_each_process_of_a_run_has_its_own_file(shell):
    (shell.folder / "run.trace").write_bytes(b"\x89memlane\r\n\x1a\x01an earlier run")
    shell.write("other.py", START + "for _ in range(3): pool.allocate(1)")
    shell.write(
        "train.py",
        START
        + "import subprocess\n"
        + "subprocess.run([sys.executable, 'other.py'])\n"
        + "pool.allocate(1)\n"
        + "if os.fork() == 0: pool.allocate(1); pool.allocate(1); sys.exit()\n"
        + "os.wait()\n"
        + "if os.fork() == 0: sys.exit()\n"
        + "os.wait()\n",
    )
    done = shell.memlane("run", "-q", "--trace", "run.trace", "--call-sites", "train.py")
    assert done.returncode == 0, done.stderr
    files = [records(path) for path in shell.folder.glob("run*.trace")]
    assert sorted((len(file[ALLOCATE]), len(file[LIVE]), len(file[END])) for file in files) == [
        (1, 0, 1),
        (2, 1, 1),
        (3, 0, 1),
    ]
    assert b"other.py" in records(shell.folder / "run.trace")[SITE][0]


@pytest.mark.parametrize("start", ["", "memlane.start_recording('run.trace')\n"])
def test_a_recording_is_complete_after_os_exit(shell, start):
    code = START + start + "for _ in range(5): pool.allocate(1)\nos._exit(3)"
    done = shell.python("-c", code, **({} if start else {"MEMLANE_TRACE": "run.trace"}))
    assert (done.returncode, done.stderr) == (3, "")
    found = records(shell.folder / "run.trace")
    assert (len(found[ALLOCATE]), len(found[END])) == (5, 1)


def test_a_forked_worker_of_multiprocessing_records_to_its_end(shell):
    code = START + (
        "import multiprocessing\n"
        "worker = multiprocessing.get_context('fork').Process(target=pool.allocate, args=[1])\n"
        "worker.start()\nworker.join()"
    )
    assert shell.python("-c", code, MEMLANE_TRACE="run.trace").returncode == 0
    files = [records(path) for path in shell.folder.glob("run*.trace")]
    assert sum(len(file[ALLOCATE]) for file in files) == 1
    assert all(file[END] for file in files)


def test_a_later_process_keeps_the_recordings_of_earlier_ones(shell):
    def allocations(name):
        return len(records(shell.folder / name)[ALLOCATE])

    code = START + "for _ in range(int(sys.argv[1])): pool.allocate(1)\nprint(os.getpid())"
    ids = [shell.python("-c", code, n, MEMLANE_TRACE="run.trace").stdout.strip() for n in "123"]
    assert [allocations(f"run.{each}.trace") for each in ids[:2]] == [1, 2]
    assert allocations("run.trace") == 3


def test_a_killed_process_leaves_what_it_had_done(shell):
    path = shell.folder / "killed.trace"
    code = START + "for _ in range(20000): pool.deallocate(pool.allocate(1))\nsys.stdin.read()"
    environment = shell.environment | {"MEMLANE_TRACE": str(path)}
    with subprocess.Popen(
        [sys.executable, "-c", code], env=environment, stdin=subprocess.PIPE
    ) as process:
        deadline = time.monotonic() + 60
        while not (path.exists() and path.stat().st_size and len(records(path)[FREE]) == 20000):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        refused = shell.memlane("run", "--trace", path, "-")
        assert (refused.returncode, "another process" in refused.stderr) == (2, True)
        process.kill()
        assert process.wait() == -signal.SIGKILL
    found = records(path)
    assert (len(found[ALLOCATE]), len(found[END])) == (20000, 0)


@pytest.mark.parametrize(
    ("then", "finding"),
    [
        ("cache.resize(24 << 20)", "a request for 12 MiB failed with 12 MiB in use"),
        (
            "pool.pause(); pool.allocate(10 << 20); pool.resume()",
            "a request for 12 MiB failed with 10 MiB in use",
        ),
    ],
)
def test_the_report_explains_a_growth_or_a_resume_that_failed(shell, then, finding):
    code = START + "cache = memlane.GrowableMemory(12 << 20, pool=pool)\n" + then
    assert "OutOfMemory" in shell.python("-c", code, MEMLANE_TRACE="run.trace").stderr
    report = shell.memlane("report", "run.trace").stdout
    assert f"Too large: {finding}" in " ".join(report.split())


def test_a_ring_keeps_the_last_failure(shell):
    code = START + (
        "pool.allocate(1)\n"
        "for _ in range(3):\n    try: pool.allocate(1 << 30)\n    except MemoryError: pass\n"
    )
    done = shell.memlane("run", "-q", "--trace", "ring", "--ring", "1MiB", "-", stdin=code)
    assert (done.returncode, done.stderr) == (0, "")
    assert shell.memlane("replay", "ring", MEMLANE_TRACE="ring").returncode == 0
    found = records(shell.folder / "ring")
    assert (len(found[PROCESS]), len(found[FAIL]), len(found[END])) == (1, 3, 1)


@pytest.mark.parametrize("ring", ["1", "200KiB"])
def test_a_ring_keeps_a_failure_that_much_work_follows(shell, ring):
    code = START + (
        "for _ in range(2):\n    try: pool.allocate(1 << 30)\n    except MemoryError: pass\n"
        "for _ in range(30000): pool.deallocate(pool.allocate(1))\n"
    )
    done = shell.python("-c", code, MEMLANE_TRACE="ring", MEMLANE_TRACE_RING=ring)
    assert (done.returncode, done.stderr) == (0, "")
    found = records(shell.folder / "ring")
    assert found[FAIL]
    assert len(found[END]) == 1


def test_a_ring_that_was_never_written_says_why(shell):
    code = START + "pool.allocate(1)\nos.kill(os.getpid(), 9)"
    shell.python("-c", code, MEMLANE_TRACE="ring", MEMLANE_TRACE_RING="1MiB")
    done = shell.memlane("replay", "ring")
    assert done.returncode == 1
    assert "no events: a ring is written only when a request fails" in done.stderr


@pytest.mark.parametrize(("path", "cause"), [("no/folder", "No such file"), ("full", "too large")])
def test_a_failed_recording_is_one_warning(shell, path, cause):
    code = (
        "import resource, signal\n"
        "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
        + START
        + "resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))\n"
        "for _ in range(20000): pool.deallocate(pool.allocate(1))\n"
        "print(pool.stats().allocations)"
    )
    done = shell.python("-c", code, MEMLANE_TRACE=path)
    assert (done.returncode, done.stdout) == (0, "20000\n")
    (warning,) = done.stderr.splitlines()
    assert warning.startswith("memlane: warning: ")
    assert cause in warning


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--trace", "no/folder"], "--trace: cannot write"),
        (["--trace", "train.py"], "is the program"),
        (["--trace", "file", "--ring", "much"], "--ring"),
    ],
)
def test_bad_options_stop_the_run_and_lose_nothing(shell, options, cause):
    script = shell.write("train.py", "print('ran')")
    done = shell.memlane("run", *options, "train.py")
    assert (done.returncode, done.stdout, script.read_text()) == (2, "", "print('ran')")
    assert cause in done.stderr


def test_leaks_and_overruns_are_reported_at_exit(shell):
    code = (
        "import ctypes, memlane\n"
        "pool = memlane.Device.cpu().pool()\n"
        "ctypes.memset(pool.allocate(100), 0, 101)\n"
    )
    settings = dict.fromkeys(["MEMLANE_GUARD", "MEMLANE_REPORT_LEAKS", "MEMLANE_CALL_SITES"], "1")
    overrun, _, leak = shell.python("-c", code, **settings).stderr.splitlines()
    assert overrun.startswith("memlane: guard: overrun of unnamed memory from <string>:3 in ")
    assert leak == "  100 bytes in 1 block from <string>:3 in <module>"


def test_a_file_that_is_no_recording_is_kept(shell):
    other = shell.write("other.py", "precious")
    done = shell.memlane("run", "--trace", "other.py", "-", stdin="print('ran')")
    assert (done.returncode, done.stdout, "not a recording" in done.stderr) == (2, "", True)
    done = shell.python("-c", START + "pool.allocate(1)", MEMLANE_TRACE="other.py")
    assert (done.returncode, "not a recording" in done.stderr) == (0, True)
    assert other.read_text() == "precious"


def test_exit_in_a_signal_handler_does_not_wait_for_ever_for_a_lock(shell):
    # Nothing reads the pipe, so the program comes to a halt with its locks held.
    os.mkfifo(shell.folder / "pipe")
    code = START + (
        "import ctypes\n"
        "libc = ctypes.CDLL(None)\n"
        f"libc.signal({signal.SIGTERM:d}, libc.exit)\n"
        "while True: pool.deallocate(pool.allocate(1))\n"
    )
    settings = {"MEMLANE_TRACE": str(shell.folder / "pipe"), "MEMLANE_REPORT_LEAKS": "1"}
    with (
        (shell.folder / "pipe").open("r+b", buffering=0) as pipe,
        subprocess.Popen(
            [sys.executable, "-c", code], env=shell.environment | settings, stderr=subprocess.PIPE
        ) as process,
    ):
        try:
            while process.poll() is None and select.select([], [pipe], [], 0)[1]:
                time.sleep(0.05)
            time.sleep(0.3)
            process.terminate()
            warnings = process.communicate(timeout=30)[1]
        finally:
            process.kill()
    assert process.returncode == signal.SIGTERM
    assert b"still held at exit, so the recording lacks its end" in warnings


@pytest.mark.parametrize("command", ["replay", "report"])
def test_a_replay_ignores_the_settings_meant_for_the_program(shell, command):
    rows = [f"alloc,{each},{(each + 3) << 20},{each % 2}" for each in range(9)]
    rows[5:5] = ["free,1,,1", "free,2,,0"]
    shell.write("calls.csv", "\n".join(["op,id,bytes,stream", *rows]))
    settings = dict.fromkeys(["MEMLANE_REPORT_LEAKS", "MEMLANE_GUARD", "MEMLANE_PASS_THROUGH"], "1")
    settings["MEMLANE_STREAM_WAITS"] = "0"
    if command == "report":  # For replay it is the default of --limit.
        settings["MEMLANE_LIMIT"] = "1MiB"
    plain, done = (shell.memlane(command, "calls.csv", "--json", **each) for each in ({}, settings))
    assert (done.returncode, done.stderr) == (0, "")
    figures = [
        re.findall(r'"\w*(?:bytes|moves|calls)": \d+', each.stdout) for each in (plain, done)
    ]
    assert figures[0] == figures[1] != []
