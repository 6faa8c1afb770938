"""One rank under torchrun. The arguments are the allocator, the backend and a file for the losses."""

import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel

import memlane


def train(wrap):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(256, 2048), torch.nn.ReLU(), torch.nn.Linear(2048, 256)]
    model = wrap(torch.nn.Sequential(*layers).cuda())
    optimizer = torch.optim.Adam(model.parameters())
    torch.manual_seed(1 + dist.get_rank())
    losses = []
    for step in range(12):
        batch = torch.randn(512 + 256 * (step % 3), 256).cuda()
        loss = torch.nn.functional.mse_loss(model(batch), batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return [each.item() for each in losses]


def main(allocator, backend, file):
    if allocator == "memlane":
        memlane.torch.install()
    torch.cuda.set_device(0)
    assert torch.cuda.get_allocator_backend() == allocator
    dist.init_process_group(backend)
    losses = {"ddp": train(DistributedDataParallel)}
    if backend == "nccl":
        losses.update(fsdp=train(FullyShardedDataParallel), fsdp2=train(fully_shard))
    Path(f"{file}.{dist.get_rank()}").write_text(json.dumps(losses))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
