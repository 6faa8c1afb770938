import json
import re
import subprocess
from pathlib import Path

import pytest
from made_up_results import CPU, DATA, H100, H200, record
from suite.page import SECTIONS, publish
from suite.parts import FOLDER, PARTS, REPLAY
from suite.plots import draw_bandwidth, draw_pool
from suite.reading import BadInput, Node
from suite.results import read_records, write_records

import memlane

# The made-up results all come from one GPU.
PAGE = (FOLDER.parent / "docs/performance.md").read_text().replace("on H200 -->", "on H100 -->")
SECTION = re.compile(r"<!-- generated: (\S+ on \S+) -->\n(.*?)<!-- end -->", re.DOTALL)


@pytest.fixture
def page(tmp_path):
    path = tmp_path / "performance.md"
    path.write_text(PAGE)
    return path


def sections_after(page, *records):
    """Those that changed. Everything outside them must be as it was."""
    file = page.with_name("results.json")
    write_records(file, [Node(each) for each in records])
    publish(read_records(file), page)
    text = page.read_text()
    assert SECTION.sub(r"\1", text) == SECTION.sub(r"\1", PAGE)
    return dict(set(SECTION.findall(text)) - set(SECTION.findall(PAGE)))


def test_every_part_has_a_place_on_the_page():
    names = {title.split()[0] for title, _ in SECTION.findall(PAGE)}
    assert names == set(SECTIONS)
    assert {SECTIONS[name].part for name in names} == {part.name for part in PARTS}


def test_tables_hold_the_figures(page):
    changed = sections_after(page, *map(record, DATA), record("replay-scale", CPU))
    expected = {
        "replay": [
            "| one | 100 | 200 |\n| **Geometric mean** | **100** | **200** |",
            "| one | 1,000 | 2,000 |",
            "| one | 1.500 | - |",
            "| Geometric mean | 1.500 | - |",
            "| 8 | 20.00 | 10.00 |",
            "memlane completes 0 of 1.",
            "**Not run: torch.**",
            "the system's figure** for rmm on one.",
            "*NVIDIA H100 80GB HBM3; driver 1.2; Some CPU; 16 cores; GNU 12, Release; 2000-01-02.*",
            "](pool.svg)",
        ],
        "torch-checkpoints": ["6.0 GB | page cache | 2.0 | 30.0 | - | failed | - |", "4.0 GB/s"],
        "least-limit": ["| one | 1.25 | 1.25 |"],
        "verify": ["| one | 11 | 2,048 | 1,024 |"],
        "live-blocks": ["| 1,000 | 100 (300) | 200 † (600) |", "† A time limit", "from callgrind"],
        "random-sizes": ["| 1,000 | 1 GiB | 100 (1.25) | 200 † |", "4,096 MiB live"],
        "transfers": [
            "| 1 GiB | - / - | 10.7 / 21.5 | 53.7 / 10.7 | - / - | - / - |",
            "| pinned to device | 30.00 | - | 1.00 | - |",
            "| file to device | 1 GiB | 1.1 | 2.1 |",
            "uses 0.25% of a core",
            "| device to pageable | 1 GiB | 2.00 × |",
        ],
        "diagnostics": ["| Guard mode | 45,000 |"],
        "smem": ["floats | 0.2500 | 0.5000 | 32 | 40 |", "2000 GB/s, which is 90.0%"],
        "torch-workloads": [
            "**20.00** / 50.00 / 10.00 | 2.000 | 1,024 | **1024** / 2048 / 3072 | **9** / 0 / 8 |",
        ],
        "torch-copies": ["| 200.0 | 800.0 | 4.0 × |"],
        "cupy-calls": ["| `cupy.empty` | 100 to 300 | 400 to 400 | 0.25 to 0.75 |"],
        "any-program": [
            "| A pair | µs | 60.00 | 2.00 | 30.000 |",
            "| CuPy | **other bits** |",
            "with the shim: 1.",
        ],
        "cupy-phases": [
            "| 2.00 | 8.00 | 3.00 | 2.25 | 4.00 | 2.50 |",
            "| CuPy's | 10.0 | 20.0 | 30.0 | 40.0 |",
        ],
        "torch-spill": [
            "| other 90.0 | 10.0 | 40.0 | 50.0 | 1.25 | 1.00 | 2.00 |",
            "takes 2.00 ×",
            "of 1.100 ×",
        ],
        "pages": [
            "| 4.00 and 5.00 s: 60% and 70% of the pinned rate (40.0 GB/s) |",
            "the pause | **different** |",
            "6.0 s",
        ],
    }
    assert "| CSV | 1,000 | 2.00 | 1.00 | 1,024 |" in changed.pop("replay-scale on cpu")
    assert set(changed) == {f"{name} on H100" for name in expected}
    for name, pieces in expected.items():
        for piece in pieces:
            assert piece in changed[f"{name} on H100"]
    assert "100 ns, 1.500 ×" in page.with_name("pool.svg").read_text()
    assert "memlane, pageable" in page.with_name("bandwidth.svg").read_text()


def test_a_cpu_run_leaves_the_gpus_sections_and_pictures(page):
    records = [record(part, CPU | {"MEMLANE_SLACK": "9%"}) for part in DATA]
    changed = sections_after(page, *records)
    names = ("replay-means", "live-blocks", "random-sizes", "replay-scale")
    assert set(changed) == {f"{name} on cpu" for name in names}
    assert "`MEMLANE_SLACK=9%`" in changed["replay-means on cpu"]
    assert not list(page.parent.glob("*.svg"))
    assert sections_after(page, *records) == changed


@pytest.mark.parametrize(("machine", "status"), [(H200, "ok"), (H100, "failed"), (CPU, "skipped")])
def test_other_gpus_and_failed_parts_change_nothing(page, machine, status):
    assert sections_after(page, *(record(part, machine, status) for part in DATA)) == {}


@pytest.mark.parametrize(
    ("seconds", "problem"),
    [
        ("0.1", 'a number without quotes, not "0.1"'),
        (True, "a number without quotes, not true"),
        (0, "above zero"),
        (float("nan"), "a finite number"),
    ],
)
def test_a_bad_figure_is_named_and_nothing_is_written(page, seconds, problem):
    bad = record("transfers")
    bad["data"]["points"][1]["routes"][0]["seconds"] = seconds
    message = re.escape(f"points[1].routes[0].seconds should be {problem}")
    with pytest.raises(BadInput, match=message):
        sections_after(page, record("diagnostics"), bad, record("torch-copies"))
    assert page.read_text() == PAGE
    with pytest.raises(BadInput, match=message):
        draw_bandwidth(Node(bad["data"]))


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("{", "it is not JSON"),
        ("[]", "should be an object"),
        ('{"format": "memlane_replay"}', 'not in the format "memlane_benchmarks"'),
        ('{"format": "memlane_benchmarks", "version": 2}', "version should be 1, not 2"),
        ('{"format": "memlane_benchmarks", "version": 1, "records": [{}]}', 'has no "status"'),
    ],
)
def test_a_bad_file_is_refused(tmp_path, text, problem):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(BadInput, match=f"bad.json: .*{problem}"):
        read_records(tmp_path / "bad.json")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("<!-- generated: smem on H100 -->\n", "line 1: this section has no"),
        ("<!-- generated: smem on H100 -->\n" * 2 + "<!-- end -->", "line 1: this section has no"),
        ("\n<!-- end -->\n", "line 2: no section is open"),
        ("<!-- generated: other on H100 -->\n<!-- end -->", "one of the names replay, "),
        ("text", "no generated sections"),
    ],
)
def test_bad_markers_are_refused(page, text, problem):
    page.write_text(text)
    with pytest.raises(BadInput, match=problem):
        publish([Node(record("smem"))], page)
    assert page.read_text() == text


def test_the_pools_plot_has_time_upwards_and_a_line_for_a_chosen_size():
    lines = draw_pool(Node(DATA["replay"])).axes[0].lines
    assert lines[0].get_xydata().tolist() == [[1.5, 100]]
    assert list(lines[2].get_ydata()) == pytest.approx([200, 200])


def test_the_real_programs_json_is_understood(tmp_path):
    program = Path(memlane.__file__).parents[2] / REPLAY
    if not program.is_file():
        pytest.skip("memlane_replay is not built beside this package")
    (tmp_path / "tiny.csv").write_text("op,id,bytes,stream\nalloc,1,5000000,0\nfree,1,,0\n")
    options = "--live-blocks --random-sizes --max-blocks 1000 --verify --allocators memlane"
    command = [program, *options.split(), "--device", "cpu", "--json", "out.json", "tiny.csv"]
    subprocess.run(command, cwd=tmp_path, env={"PATH": "/nowhere"}, check=True)
    report = Node(json.loads((tmp_path / "out.json").read_text()))
    rows = {"replay": "tiny", "verify": "tiny", "live-blocks": "1,000", "random-sizes": "1,000"}
    for name, label in rows.items():
        assert re.search(rf"\| {label} \| \d", "\n".join(SECTIONS[name].blocks(report)))
