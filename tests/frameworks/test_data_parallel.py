"""Two processes that share one GPU, under DDP, FSDP2 or DTensor, compute what one does on the whole batch."""

import importlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.helpers import run_python

pytest.importorskip("torch")

from tests.frameworks import data_parallel

RANKS = range(data_parallel.RANKS)


def run_ranks(folder, way):
    with ThreadPoolExecutor(len(RANKS)) as pool:
        command = "-m", data_parallel.__name__, folder
        runs = [pool.submit(run_python, *command, str(rank), way, GLOO_SOCKET_IFNAME="lo") for rank in RANKS]
    failures = [str(run.exception()) for run in runs if run.exception()]
    assert not failures, "\n".join(failures)  # the rank that fails first need not be the first in the list


@pytest.mark.gpu
@pytest.mark.parametrize("way", ["DDP", "FSDP2"])
def test_two_processes_train_as_one(torch, tmp_path, way):
    run_ranks(tmp_path, way)
    losses, (first, second), calls = zip(*(torch.load(tmp_path / f"{rank}.pt") for rank in RANKS), strict=True)
    assert list(calls) == [dict.fromkeys(data_parallel.FUNCTIONS, data_parallel.STEPS)] * len(RANKS)
    if way == "FSDP2":
        first |= {name: torch.cat([first[name], second[name]]) for name in first.keys() - {"mean", "var"}}
    else:
        assert {name for name in first if not torch.equal(first[name], second[name])} == {"mean", "var"}
    for module in ("cudnn_py.torch", "torch.nn.functional"):
        expected = data_parallel.train(importlib.import_module(module))
        torch.testing.assert_close((sum(losses) / len(RANKS), first), expected, rtol=1e-8, atol=1e-9)


@pytest.mark.gpu
def test_dtensors_sharded_by_batch_or_head_need_no_gather(torch, tmp_path):
    run_ranks(tmp_path, "DTensor")
