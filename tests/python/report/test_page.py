import base64
import json
import os
import re
import resource
import shutil
import subprocess
from html import unescape
from pathlib import Path

import pytest
from programs import MIB, Program, leaking, recording, rmm_log, training

HOSTILE = "</script><!--<img src=x onerror=alert(1)><b>[red]\x1b[2J\u202e.py"
SPELLED_OUT = "</script><!--<img src=x onerror=alert(1)><b>[red]\\x1b[2J\\u202e.py"
BROWSERS = ("chromium-headless-shell", "chromium", "google-chrome")
BROWSER = next(filter(None, map(shutil.which, BROWSERS)), None)


def charts():
    page = Path("page.html").read_text(encoding="utf-8")
    return json.loads(re.search(r'<script id="charts"[^>]*>(.*?)</script>', page)[1])


def test_a_peak_of_one_event_survives_in_few_columns(report):
    program = Program()
    for step in range(20_000):
        program.free(program.allocate(777 * MIB if step == 12_345 else MIB))
    report(rmm_log(program), page=True)
    (chart,) = charts()
    live = chart["layers"][0]["bytes"]
    assert len(live) <= 1500
    assert sorted(live)[-2:] == [MIB, 777 * MIB]
    assert chart["event"][live.index(777 * MIB)] == 2 * 12_345 + 1
    (line,) = chart["lines"]
    assert "replay" in line["label"]
    assert all(reserved >= held for reserved, held in zip(line["bytes"], live, strict=True))


def test_the_map_shows_who_is_where(report):
    program = Program()
    low, _ = program.allocate(100 * MIB, 1), program.allocate(200 * MIB, 2)
    program.free(low)
    report(recording(program), page=True)
    (chart,) = charts()
    names = [None, *(layer["label"] for layer in chart["layers"])]
    cells, rows = base64.b64decode(chart["map"]["cells"]), chart["map"]["rows"]

    def column(place):
        return [names[cells[place * rows + rows * percent // 100]] for percent in (0, 31, 35, 99)]

    assert column(0) == ["train.py:1", "train.py:1", None, None]
    assert column(1) == ["train.py:1", "train.py:1", "train.py:2", "train.py:2"]
    assert column(2) == [None, None, "train.py:2", "train.py:2"]
    assert chart["map"]["addresses"][0] == hex(low)


def test_names_stay_text_in_the_terminal(command):
    result = command("trace", content=recording(leaking(file=HOSTILE)))
    assert result.out.startswith(f"Leak: {SPELLED_OUT}:15 ")
    assert not {"\x1b", "\u202e"} & set(result.out)


@pytest.mark.skipif(not BROWSER, reason="needs Chromium or Chrome")
def test_a_browser_draws_the_charts_and_keeps_names_as_text(report, tmp_path):
    program = leaking(file=HOSTILE)
    program.allocate(999 * MIB, name=HOSTILE, scope=HOSTILE)
    found = report(recording(program, training()), page=True)
    options = ["--headless", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
    options += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
    options += ["--virtual-time-budget=5000", *["--no-sandbox"] * (os.geteuid() == 0)]
    page = (tmp_path / "page.html").as_uri()
    ran = subprocess.run([BROWSER, *options, page], capture_output=True, timeout=90, check=True)
    shown = re.sub(r"(?s)<script.*?</script>", "", ran.stdout.decode())

    assert 'data-drawn="0"' in shown
    assert shown.count('class="js-fill"') == len(charts()[0]["layers"])
    assert re.search(r'<image [^>]*href="data:image/png', shown)
    assert unescape(re.search("<h1>(.*?)</h1>", shown)[1]) == found["finding"]
    assert SPELLED_OUT in found["finding"]
    assert "<img" not in shown
    assert "<b>" not in shown


@pytest.mark.parametrize("output", ["trace", "./trace", "soft", "hard", ".", "missing/page.html"])
def test_a_bad_output_is_one_line_and_harms_nothing(command, output):
    content = rmm_log(training(1))
    Path("trace").write_bytes(content)
    os.symlink("trace", "soft")
    os.link("trace", "hard")
    result = command("trace", "-o", output)
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert Path("trace").read_bytes() == content


@pytest.mark.parametrize("content", [b"", b"op,id,bytes,stream\n", b"op,id,bytes\nalloc,1,many\n"])
def test_a_bad_trace_leaves_the_old_page(command, content):
    Path("page.html").write_text("old")
    result = command("trace", "-o", "page.html", content=content)
    assert (result.status, result.err.count("\n")) == (1, 1)
    assert Path("page.html").read_text() == "old"


def test_a_write_that_fails_leaves_the_old_page(command):
    Path("page.html").write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    Path("trace").write_bytes(rmm_log(training(1)))
    resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, limits[1]))
    try:
        result = command("trace", "-o", "page.html")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (result.status, result.err) == (1, "memlane: page.html: File too large\n")
    assert sorted(os.listdir()) == ["page.html", "trace"]
    assert Path("page.html").read_text() == "old"
