"""Two processes that share one GPU under `DistributedDataParallel` train as one does on the whole batch."""

import importlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.helpers import run_python

pytest.importorskip("torch")

from tests.frameworks import data_parallel

pytestmark = pytest.mark.gpu


def test_two_processes_match_one(torch, tmp_path):
    ranks, command = range(data_parallel.RANKS), ("-m", data_parallel.__name__, tmp_path)
    with ThreadPoolExecutor(len(ranks)) as pool:
        runs = [pool.submit(run_python, *command, str(rank), GLOO_SOCKET_IFNAME="lo") for rank in ranks]
        alone = [data_parallel.train(importlib.import_module(m)) for m in ("cudnn_py.torch", "torch.nn.functional")]
    failures = [str(run.exception()) for run in runs if run.exception()]
    assert not failures, "\n".join(failures)  # the rank that fails first need not be the first in the list

    losses, (first, second), calls = zip(*(torch.load(tmp_path / f"{rank}.pt") for rank in ranks), strict=True)
    assert list(calls) == [dict.fromkeys(data_parallel.FUNCTIONS, data_parallel.STEPS)] * len(ranks)
    assert {name for name in first if not torch.equal(first[name], second[name])} == {"mean", "var"}
    for expected in alone:
        torch.testing.assert_close((sum(losses) / len(ranks), first), expected, rtol=1e-8, atol=1e-9)
