"""A small network, and one rank of training it: `python -m tests.frameworks.data_parallel FOLDER RANK WAY`."""

import datetime
import importlib
import sys
from pathlib import Path

import torch
from torch import distributed, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor

from benchmarks.training.counting import Counted
from benchmarks.training.stepping import step
from tests.frameworks import sharded

DEVICE, RANKS, SHARE, STEPS = "cuda", 2, 4, 5
FUNCTIONS = ("conv2d", "batch_norm", "max_pool2d", "layer_norm", "scaled_dot_product_attention", "log_softmax")


class Network(nn.Module):
    """Normalizes each rank's share of a batch on its own, as the ranks do. The running statistics follow the first."""

    def __init__(self, functions):
        super().__init__()
        self.functions = functions
        self.filters = nn.Parameter(torch.randn(16, 3, 3, 3) / 5)
        self.scales, self.biases = (nn.ParameterList(torch.randn(16) / 4 + mean for _ in range(2)) for mean in (1, 0))
        self.qkv, self.head = nn.Linear(16, 48, bias=False), nn.Linear(16, 10)
        self.register_buffer("mean", torch.zeros(16))
        self.register_buffer("var", torch.ones(16))

    def forward(self, images, labels):
        f, shares = self.functions, []
        for share in f.conv2d(images, self.filters, padding=1).split(SHARE):
            running = (None, None) if shares else (self.mean, self.var)
            shares.append(f.batch_norm(share, *running, self.scales[0], self.biases[0], training=True))
        x = f.max_pool2d(torch.cat(shares), 2).flatten(2).transpose(1, 2)
        x = f.layer_norm(x, (16,), self.scales[1], self.biases[1])
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        x = x + f.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return nn.functional.nll_loss(f.log_softmax(self.head(x.mean(1)), dim=-1), labels)


def train(functions, rank=None, wrap=nn.parallel.DistributedDataParallel):
    """In float64, on one rank's share of each batch or on all of it. Gives the losses and the final state."""
    torch.manual_seed(0)
    network = Network(functions).to(DEVICE, torch.float64)
    images, labels = torch.randn(STEPS, RANKS * SHARE, 3, 8, 8).double(), torch.randint(10, (STEPS, RANKS * SHARE))
    model = network
    if rank is not None:
        model = wrap(network)
        images, labels = (x.split(SHARE, dim=1)[rank] for x in (images, labels))
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    losses = [step(model, optimizer, batch) for batch in zip(images.to(DEVICE), labels.to(DEVICE), strict=True)]
    state = {name: x.to_local() if isinstance(x, DTensor) else x for name, x in network.state_dict().items()}
    return torch.stack(losses).cpu(), {name: value.cpu() for name, value in state.items()}


def shard(network):
    """Two groups of parameters, each of which is freed between forward and backward."""
    mesh = DeviceMesh.from_group(distributed.group.WORLD, DEVICE)
    for module in (network.qkv, network):
        fully_shard(module, mesh=mesh, reshard_after_forward=True)
        module.set_force_sum_reduction_for_comms(True)  # which every release of Gloo has
    return network


def main(folder, rank, way):
    ours, store = Counted(importlib.import_module("cudnn_py.torch")), (folder / "store").as_uri()
    torch.zeros((), device=DEVICE)  # or a mesh would choose a GPU by the rank
    distributed.init_process_group("gloo", store, datetime.timedelta(seconds=120), world_size=RANKS, rank=rank)
    if way == "DTensor":
        sharded.check_all(DeviceMesh.from_group(distributed.group.WORLD, DEVICE))
    else:
        results = train(ours, rank, shard) if way == "FSDP2" else train(ours, rank)
        torch.save((*results, dict(ours.calls)), folder / f"{rank}.pt")
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
