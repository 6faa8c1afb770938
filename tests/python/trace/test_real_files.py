"""Files that the real programs write on a GPU, checked against their own accounts."""

import importlib.util
import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.gpu

RMM_PROGRAM = """
import json, threading
import rmm
from rmm.pylibrmm.stream import Stream

pool = rmm.mr.PoolMemoryResource(rmm.mr.CudaMemoryResource(), 1 << 28, 1 << 28)
counter = rmm.mr.StatisticsResourceAdaptor(pool)
log = rmm.mr.LoggingResourceAdaptor(counter, log_file_name="rmm.csv")
turn = threading.Lock()

def work(stream):
    held = []
    for step in range(200):
        with turn:
            held.append(rmm.DeviceBuffer(size=1 + step * 4099, stream=stream, mr=log))
            del held[:-8]
    with turn:
        held.clear()

streams = [Stream(), Stream()]
threads = [threading.Thread(target=work, args=(stream,)) for stream in streams]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
try:
    rmm.DeviceBuffer(size=1 << 30, stream=streams[0], mr=log)
except MemoryError:
    pass
log.flush()
print(json.dumps({"file": log.get_file_name(), "peak": counter.allocation_counts.peak_bytes}))
"""

TORCH_PROGRAM = """
import json, sys
import torch

if "--snapshot" in sys.argv:
    torch.cuda.memory._record_memory_history(stacks="python")
model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(4))).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for rows in (4096, 512, 16384, 1000):
    model(torch.ones(rows, 1024, device="cuda")).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
torch.cuda.synchronize()
if "--snapshot" in sys.argv:
    torch.cuda.memory._dump_snapshot("trace")
stats = torch.cuda.memory_stats()
print(json.dumps({"peak": stats["requested_bytes.all.peak"],
                  "reserved": stats["reserved_bytes.all.peak"]}))
"""


def needs(package):
    missing = importlib.util.find_spec(package) is None
    return pytest.mark.skipif(missing, reason=f"needs {package}")


@pytest.fixture
def python(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))

    def run(*arguments, status=0):
        done = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True, check=False
        )
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout)

    return run


REPLAY = ("-m", "memlane", "replay", "--json")


@needs("rmm")
def test_the_log_of_rmm(python):
    account = python("-c", RMM_PROGRAM)
    for device in ("cpu", "cuda:0"):
        report = python(*REPLAY, "--device", device, account["file"])
        (pool,) = report["pools"]
        assert (report["format"], report["notes"]) == ("rmm", [])
        assert (pool["events"], pool["streams"]) == (801, 2)
        assert pool["peak_live_bytes"] == account["peak"]
        assert pool["original"]["failed_requests"] == [1 << 30]
    assert python(*REPLAY, "--limit", "4MiB", account["file"], status=1)["pools"][0]["failure"]


@needs("torch")
@pytest.mark.parametrize("settings", ["expandable_segments:False", "expandable_segments:True"])
def test_a_snapshot_of_pytorch(python, monkeypatch, settings):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", settings)
    account = python("-c", TORCH_PROGRAM, "--snapshot")
    report = python(*REPLAY, "trace")
    (pool,) = report["pools"]
    assert report["notes"] == []
    assert pool["peak_live_bytes"] == account["peak"]
    assert pool["original"]["peak_reserved_bytes"] == account["reserved"]


@needs("torch")
def test_a_recording_of_pytorch(python, tmp_path):
    (tmp_path / "train.py").write_text(TORCH_PROGRAM)
    account = python("-m", "memlane", "run", "--trace", "trace", "train.py")
    for device in ("cpu", "cuda:0"):
        report = python(*REPLAY, "--device", device, "trace")
        (pool,) = (pool for pool in report["pools"] if pool["label"] == "cuda:0")
        assert report["notes"] == []
        # The plug-in rounds each request up to 512 bytes.
        assert 0 <= pool["peak_live_bytes"] - account["peak"] < 1 << 16
        assert pool["original"]["peak_reserved_bytes"] == account["reserved"]
        assert pool["peak_reserved_bytes"] == pytest.approx(account["reserved"], rel=0.1)
