"""Work on each framework's streams comes after a slow producer and before the consumer."""

import pytest

from cudnn_py.runtime import cuda
from tests.arrays import races
from tests.helpers import TOLERANCE

pytestmark = pytest.mark.gpu

RACES = {"torch": races.Torch, "cupy": races.CuPy, "jax": races.Jax, "numba": races.Numba, "core": races.Core}


@pytest.mark.parametrize("side", ["producer", "consumer"])
@pytest.mark.parametrize("name", RACES)
def test_the_order_holds_and_the_value_is_stale_without_it(request, name, side):
    framework = request.getfixturevalue(name)
    with cuda.on_device(0):
        error, was_early = RACES[name](framework).outcome(side)
        assert error < TOLERANCE["float32"]
        assert was_early, "the launch waited for the GPU"

        for _ in range(4):  # two streams may share a hardware queue, which orders them by accident
            race = RACES[name](framework)
            with pytest.MonkeyPatch.context() as monkeypatch:
                race.break_order(side, monkeypatch, races.new_stream())
                if not race.outcome(side)[0] < 0.1:
                    return
    pytest.fail("the value was right without the ordering, so this test proves nothing")
