import random

import pytest
from sibling import eventually

import memlane

distributed = pytest.importorskip("distributed")

MIB = 1 << 20


@pytest.fixture(autouse=True)
def _registered():
    assert memlane.dask.PoolPlugin


def test_two_workers_move_buffers_and_report_their_pools(tmp_path):
    def make():
        buffer = memlane.DeviceMemory(3 * MIB, "cpu", "weights")
        buffer.copy_from_host(random.Random(1).randbytes(3 * MIB))
        return buffer

    def read(buffer):
        return buffer.name(), bytes(buffer)

    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        local_directory=str(tmp_path),
    )
    with cluster, distributed.Client(cluster) as client:
        client.register_plugin(memlane.dask.PoolPlugin("cpu", limit=64 * MIB))
        first, second = client.scheduler_info()["workers"]
        made = client.submit(make, workers=first)
        seen = client.submit(read, made, workers=second).result()
        assert seen == ("weights", random.Random(1).randbytes(3 * MIB))

        def reported():
            workers = client.scheduler_info()["workers"].values()
            pools = [each["metrics"].get("memlane", {}) for each in workers]
            return [(each.get("peak_live_bytes"), each.get("limit")) for each in pools]

        assert eventually(lambda: reported() == [(3 * MIB, 64 * MIB)] * 2), reported()
        assert client.nbytes(summary=False)[made.key] == 3 * MIB
        with pytest.raises(memlane.OutOfMemory):
            client.submit(lambda: memlane.DeviceMemory(65 * MIB, "cpu")).result()


def test_host_memory_is_sent_from_where_it_lies_and_stays_where_it_arrives():
    buffer = memlane.DeviceMemory(24, "cpu")
    buffer.copy_from_host(bytes(range(24)))
    for memory in (buffer.view(), memlane.Tensor.from_memory(buffer, (2, 3), "int32")):
        header, (frame,) = distributed.protocol.serialize(memory)
        assert header["serializer"] == "dask" and memlane.MemoryView(frame).data() == buffer.data()
        received = bytearray(frame)
        arrived = distributed.protocol.deserialize(header, [received])
        assert type(arrived) is type(memory) and bytes(arrived) == bytes(range(24))
        assert arrived.data() == memlane.MemoryView(received).data()
    askew = memoryview(bytearray(b"-" + frame))[1:]
    assert bytes(distributed.protocol.deserialize(header, [askew])) == bytes(range(24))


def test_a_buffer_arrives_on_its_device(device):
    buffer = memlane.DeviceMemory(100, device)
    buffer.fill(7)
    arrived = distributed.protocol.deserialize(*distributed.protocol.serialize(buffer))
    assert (type(arrived), arrived.device(), bytes(arrived)) == (type(buffer), device, b"\7" * 100)


def test_an_unknown_framework_is_refused():
    with pytest.raises(ValueError, match="'jax', which is none of"):
        memlane.dask.PoolPlugin(frameworks=["jax"])
