import multiprocessing
import os
import pickle
import socket
import struct
import subprocess
import sys
import threading
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest

import memlane
from memlane import MemoryKind

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*")


def shareable(contents, device="cpu"):
    kind = MemoryKind.shared if str(device) == "cpu" else MemoryKind.device
    buffer = memlane.DeviceMemory(len(contents), device, "kept", kind=kind)
    buffer.copy_from_host(contents)
    return buffer


def write_and_answer(inbox, outbox):
    view, columns = inbox.get()
    view.view(0, 2).fill(1)
    outbox.put((bytes(columns), view.view(4, 4), shareable(b"new", view.device())))


def test_a_queue_carries_the_memory_itself_both_ways(device):
    context = multiprocessing.get_context("spawn")
    inbox, outbox = context.Queue(), context.Queue()
    worker = context.Process(target=write_and_answer, args=(inbox, outbox), daemon=True)
    worker.start()
    buffer = shareable(b"abcdefgh", device)
    inbox.put((buffer, memlane.Tensor.from_memory(buffer, (2, 4), "uint8")[:, 2:]))
    columns, returned, new = outbox.get(timeout=60)
    worker.join(60)
    assert worker.exitcode == 0
    assert (bytes(buffer), columns, bytes(new)) == (b"\1\1cdefgh", b"cdgh", b"new")
    assert (returned.data(), returned.name()) == (buffer.data() + 4, "kept")


def test_pickles_and_other_kinds_stay_copies():
    buffer, plain = shareable(b"abc"), memlane.DeviceMemory(3, "cpu")
    plain.fill(1)
    copies = pickle.loads(pickle.dumps(buffer)), pickle.loads(ForkingPickler.dumps(plain))
    buffer.fill(0)
    plain.fill(0)
    assert [bytes(each) for each in copies] == [b"abc", b"\1\1\1"]


@pytest.mark.parametrize(
    "memory",
    [
        "memlane.DeviceMemory(3, 'cpu', kind=memlane.MemoryKind.shared)",
        "memlane.import_memory(bytes.fromhex('{handle}'))",
    ],
    ids=["allocated", "imported"],
)
def test_the_first_shareable_memory_of_a_process_goes_as_a_handle(memory):
    handle = memlane.export_memory(shareable(b"abc"))
    code = f"""
import multiprocessing, memlane
receiver, sender = multiprocessing.Pipe(duplex=False)
memory = {memory.format(handle=handle.hex())}
memory.fill(1)
sender.send(memory)
receiver.recv().fill(2)
print(*bytes(memory))
"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60)
    memlane.revoke_export(handle)
    assert printed == "2 2 2\n"


def test_memory_that_is_first_made_during_pickling_goes_as_a_handle():
    code = """
import pickle, memlane
from multiprocessing.reduction import ForkingPickler
class Batch:
    def __getstate__(self):
        self.memory = memlane.DeviceMemory(3, "cpu", kind=memlane.MemoryKind.shared)
        return vars(self)
sent = Batch()
received = pickle.loads(ForkingPickler.dumps(sent))
sent.memory.fill(7)
print(*bytes(received.memory))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60) == "7 7 7\n"


def test_shared_memory_is_host_memory_to_other_libraries():
    buffer = shareable(b"abc")
    np.from_dlpack(buffer)[0] = ord("x")
    assert bytes(buffer) == b"xbc" and not hasattr(buffer, "__cuda_array_interface__")


def test_bad_input_is_named():
    with pytest.raises(TypeError, match="handle must be bytes"):
        memlane.import_memory("memlane")
    with pytest.raises(ValueError, match="host memory cannot be shared"):
        memlane.export_memory(bytearray(4))
    handle = memlane.export_memory(shareable(b"abc"))
    with pytest.raises(ValueError, match="has 31 bytes"):
        memlane.import_memory(handle[:-1])
    assert memlane.revoke_export(handle) and not memlane.revoke_export(handle)
    with pytest.raises(ValueError, match="revoked"):
        memlane.import_memory(handle)


def test_a_forked_child_shares_old_buffers_and_allocates_apart():
    pool = memlane.Pool("cpu", kind=MemoryKind.shared)
    inherited, handle = shareable(b"...."), memlane.export_memory(shareable(b"sent"))
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def child():
        inherited.copy_from_host(memlane.import_memory(handle))
        with pytest.raises(ValueError, match="a forked child needs a pool of its own"):
            pool.allocate(4)
        with pytest.warns(RuntimeWarning, match="a copy is sent.*fork"):
            sender.send((shareable(b"mine"), inherited))

    worker = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    worker.start()
    sender.close()
    assert receiver.poll(60)
    others = [shareable(b"----") for _ in range(8)]
    made, copied = receiver.recv()
    worker.join(60)
    assert worker.exitcode == 0
    assert [bytes(each) for each in (inherited, made, copied)] == [b"sent", b"mine", b"sent"]
    assert all(bytes(each) == b"----" for each in others)


def test_a_handle_opens_although_its_exporter_ends_before_the_last_answer():
    handle = memlane.export_memory(shareable(b"last"))
    (name,) = struct.unpack_from("Q", handle, 8)
    listener, exporter = (socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) for _ in range(2))
    listener.bind(f"\0memlane-{name - 1}")
    listener.listen()
    exporter.connect(f"\0memlane-{name}")

    def relay_all_but_the_last_answer():
        with listener, listener.accept()[0] as importer:
            while True:
                exporter.send(importer.recv(1024))
                answer, descriptors, _, _ = socket.recv_fds(exporter, 1024, 1)
                if not memlane._core._is_unopened(handle):
                    return
                socket.send_fds(importer, [answer], descriptors)
                for each in descriptors:
                    os.close(each)

    threading.Thread(target=relay_all_but_the_last_answer, daemon=True).start()
    with exporter:
        view = memlane.import_memory(handle[:8] + struct.pack("Q", name - 1) + handle[16:])
        assert bytes(view) == b"last"


def test_memory_that_goes_round_and_round_keeps_no_earlier_views():
    def child():
        view = shareable(b"abc")
        for _ in range(5000):
            view = memlane.import_memory(memlane.export_memory(view))
        views = [view]
        del view
        # A chain of views would be dropped by a recursion, for which this stack is too small.
        threading.stack_size(256 << 10)
        dropper = threading.Thread(target=views.clear)
        assert bytes(views[0]) == b"abc" and pool().stats().live_blocks == 1
        dropper.start()
        dropper.join()
        assert pool().stats().live_blocks == 0

    def pool():
        return memlane.Device.cpu().pool(MemoryKind.shared)

    worker = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    worker.start()
    worker.join(60)
    assert worker.exitcode == 0
