import ctypes
import inspect

import pytest

import memlane

MIB = 1 << 20


@pytest.fixture
def call_sites():
    memlane.set_call_sites(True)
    yield
    memlane.set_call_sites(False)


def test_a_snapshot_has_names_and_scopes_largest_first(device):
    pool = memlane.Pool(device)

    @memlane.scope("layer")
    def make(size, name):
        return memlane.DeviceMemory(size, device, name=name, pool=pool)

    with memlane.scope("décodeur"):
        small, large = make(100, "bias"), make(3 * MIB, "early")
    bare = pool.allocate(5000)
    large.set_name("weights")
    assert [(each.size_bytes, each.name, each.scope) for each in pool.snapshot()] == [
        (3 * MIB, "weights", "décodeur/layer"),
        (5000, "", ""),
        (100, "bias", "décodeur/layer"),
    ]
    del small, large
    # It takes the memory of one that had a name and a scope.
    again = pool.allocate(100)
    assert [(each.pointer, each.name, each.scope, each.call_stack) for each in pool.snapshot()] == [
        (bare, "", "", []),
        (again, "", "", []),
    ]
    assert "size_bytes=5000" in repr(pool.snapshot()[0])


@pytest.mark.parametrize(("tag", "error"), [("", ValueError), (None, TypeError), (b"a", TypeError)])
def test_a_bad_tag_is_refused(tag, error):
    with pytest.raises(error, match="tag"), memlane.scope(tag):
        pass


@pytest.mark.usefixtures("call_sites")
def test_a_call_site_is_the_users_line_and_not_a_librarys():
    pool = memlane.Pool("cpu")
    library = {}
    exec(compile("def new(pool): pool.allocate(1)", "/x/site-packages/a.py", "exec"), library)  # noqa: S102

    def größe_学():
        library["new"](pool)
        return inspect.currentframe().f_lineno - 1

    line = größe_学()
    stack = pool.snapshot()[0].call_stack
    assert stack[0] == f"{__file__}:{line} in größe_学"
    assert stack[1].startswith(f"{__file__}:{line + 3} in test_a_call_site")


def test_running_out_names_the_holders_and_what_would_fit(device):
    pool = memlane.Pool(device, limit=64 * MIB)
    with memlane.scope("cache\x1b[31m"):
        pages = [memlane.DeviceMemory(8 * MIB, device, name="kv", pool=pool) for _ in range(5)]
    pool.allocate(2 * MIB)
    del pages[1]
    with pytest.raises(memlane.OutOfMemory) as caught:
        pool.allocate(40 * MIB)
    assert str(caught.value).endswith(
        "Largest holders: 32.00 MiB in 4 blocks of 'kv' in scope 'cache\\x1b[31m'; "
        "2.00 MiB in 1 block of unnamed memory"
    )
    assert caught.value.largest_request_bytes == 30 * MIB
    assert (caught.value.outside_bytes > 0) == (device.type() == memlane.DeviceType.cuda)
    pool.allocate(30 * MIB)


def test_running_out_sums_small_blocks_that_are_too_many_to_walk():
    pool = memlane.Pool("cpu", limit=64 * MIB)
    with memlane.scope("cache"):
        pool.allocate(2 * MIB)
        for _ in range(1 << 16):
            pool.allocate(256)
    with pytest.raises(memlane.OutOfMemory) as caught:
        pool.allocate(64 * MIB)
    assert str(caught.value).endswith(
        "Largest holders: 16.00 MiB in 65536 blocks under 1 MiB, too many to tell apart; "
        "2.00 MiB in 1 block in scope 'cache'"
    )


def test_an_overrun_is_printed_at_the_free(capfd):
    pool = memlane.Pool("cpu", guard=True)
    assert pool.guard() == memlane.GuardMode.on
    address = pool.allocate(10)
    ctypes.memset(address, 0, 11)
    pool.deallocate(address)
    printed = capfd.readouterr().err
    assert printed.endswith(f"(10 bytes at {address:#x} on cpu): written at offset 10\n")
    assert [f"memlane: guard: {fault}\n" for fault in pool.check_guards()] == [printed]
    with pytest.raises(RuntimeError, match="not in guard mode"):
        memlane.Pool("cpu", guard=False).check_guards()


def test_the_guard_says_when_it_stops_showing_faults(capfd):
    pool = memlane.Pool("cpu", guard=True)
    for _ in range(105):
        address = pool.allocate(10)
        ctypes.memset(address, 0, 11)
        pool.deallocate(address)
    lines = capfd.readouterr().err.splitlines()
    assert lines[100:] == [
        "memlane: guard: 100 faults on cpu; no more are shown until check_guards"
    ]
    assert len(pool.check_guards()) == 100


def test_the_guard_variable(monkeypatch):
    monkeypatch.setenv("MEMLANE_GUARD", " Strict ")
    assert memlane.Pool("cpu").guard() == memlane.GuardMode.strict
    monkeypatch.setenv("MEMLANE_GUARD", "harsh")
    with pytest.raises(ValueError, match="MEMLANE_GUARD.*harsh.*strict"):
        memlane.Pool("cpu")


def test_a_pool_reports_its_leaks_when_it_ends(capfd):
    pool = memlane.Pool("cpu", report_leaks=True)
    with memlane.scope("loop"):
        pool.allocate(2048)
    del pool
    assert capfd.readouterr().err == (
        "memlane: 2.00 KiB in 1 block never freed on cpu:\n  2.00 KiB in 1 block in scope 'loop'\n"
    )


@pytest.mark.parametrize(
    ("path", "cause"),
    [("no/such/folder", "No such file"), ("/dev/full", "No space"), (".", "Is a")],
)
def test_a_file_that_cannot_be_written_is_an_error(path, cause, tmp_path):
    with pytest.raises(OSError, match=f"start_recording: cannot .*{cause}"):
        memlane.start_recording(tmp_path / path)
    memlane.stop_recording()


def test_a_recording_replaces_only_a_recording(tmp_path):
    path = tmp_path / "file"
    for _ in range(2):
        memlane.start_recording(path)
        memlane.stop_recording()
    path.write_text("notes")
    with pytest.raises(OSError, match="start_recording: .*not a recording"):
        memlane.start_recording(path)
    assert path.read_text() == "notes"
