"""Sends CUDA tensors to a worker. The arguments name the sender's allocator and the worker's:
native, memlane, or plain for memlane with no pages.
"""

import os
import sys

import torch
import torch.multiprocessing

import memlane

WAIT_S = 120


def choose(allocator):
    os.environ["MEMLANE_MOVE_PAGES"] = "0" if allocator == "plain" else "1"
    if allocator != "native":
        memlane.torch.install()
    assert (torch.cuda.get_allocator_backend() == "native") == (allocator == "native")


def add_one(allocator, inbox, outbox):
    choose(allocator)
    try:
        serve(inbox, outbox)
    except RuntimeError as error:
        outbox.put(str(error))


def serve(inbox, outbox):
    while tensors := inbox.get():
        sums = [int(each.sum()) for each in tensors]
        storages = len({each.untyped_storage().data_ptr() for each in tensors})
        for each in tensors:
            each.add_(1)
        torch.cuda.synchronize()
        del tensors, each
        outbox.put((sums, storages))


def main(sender, receiver):
    choose(sender)
    context = torch.multiprocessing.get_context("spawn")
    inbox, outbox = context.SimpleQueue(), context.Queue()
    worker = context.Process(target=add_one, args=(receiver, inbox, outbox), daemon=True)
    worker.start()
    # Later rounds find new blocks, and new pages, at the same addresses.
    for value in range(1, 4):
        small, other, large = (torch.zeros(n, dtype=torch.int32).cuda() for n in (8, 9, 20 << 20))
        torch.cuda._sleep(100_000_000)  # The worker has to wait for the fills.
        for each in (small, other, large):
            each.fill_(value)
        inbox.put([small[:3], small[3:], other, large])
        answer = outbox.get(timeout=WAIT_S)
        assert answer == ([value * n for n in (3, 5, 9, 20 << 20)], 3), answer
        assert all(bool((each == value + 1).all()) for each in (small, other, large))
        del small, other, large, each
        torch.cuda.ipc_collect()
        torch.cuda.empty_cache()
        assert torch.cuda.memory_allocated() == 0
    inbox.put(None)
    worker.join(WAIT_S)
    assert worker.exitcode == 0


if __name__ == "__main__":
    main(*sys.argv[1:])
