import numpy as np
import pytest

import cudnn_py as dnn
from tests.helpers import FLOATS, assert_close, host, put
from tests.ops.dropout.cases import DropoutCase
from tests.ops.limits import periodic, sample

pytestmark = pytest.mark.gpu


def ones(*shape, dtype="float32"):
    return dnn.asarray(np.ones(shape), dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(1, 33), (65_535,), (65_537, 2)], ids=str)
def test_values(shape, dtype):
    DropoutCase(shape, dtype).check()


def test_channels_last_needs_no_copy():
    case = DropoutCase((3, 8, 4, 5), allow_copy=False)
    case.mask_layout = "channels_last"
    case.check("channels_last", dy_layout="channels_last")


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("rate", [0.1, 0.75])
def test_the_share_that_is_dropped(rate, dtype):
    dropped = host(dnn.Dropout(rate=rate)(ones(200_000, dtype=dtype), seed=5)) == 0
    assert abs(dropped.mean() - rate) < 0.005
    assert abs((dropped[1:] & dropped[:-1]).mean() - rate**2) < 0.008


def test_a_seed_repeats_and_a_state_moves_on():
    op, x, state = dnn.Dropout(), ones(1000), dnn.DropoutState(3)
    first, again, other, *drawn = (host(op(x, seed=seed)) for seed in (3, 3, 4, state, state))
    assert np.array_equal(first, again) and np.array_equal(drawn[0], host(op(x, seed=dnn.DropoutState(3))))
    assert 400 < (first != other).sum() < 600 and 400 < (drawn[0] != drawn[1]).sum() < 600


def test_backward_uses_its_own_mask_after_the_state_moved_on():
    op, x, state = dnn.Dropout(), ones(1000), dnn.DropoutState(3)
    y, saved = op.forward(x, seed=state)
    op(x, seed=state)
    assert np.array_equal(host(op.backward(x, x, saved=saved, seed=state).x), host(y))


@pytest.mark.parametrize(("options", "factor"), [({"rate": 0}, 1), ({"rate": 1}, 0), ({"training": False}, 1)], ids=str)
def test_all_or_nothing_needs_no_seed(options, factor):
    op, values = dnn.Dropout(**options), np.arange(12, dtype="float32").reshape(3, 4)
    y, saved = op.forward(put(values, "sliced"))
    assert_close(y, factor * values, "float32")
    assert_close(op.backward(put(values), put(values, "sliced"), saved=saved).x, factor * values, "float32")


def test_a_missing_seed_and_a_device_array_that_is_no_pair_are_refused():
    with pytest.raises(dnn.BadParamError, match="seed is missing"):
        dnn.Dropout()(ones(4))
    with pytest.raises(dnn.NotSupportedError, match="seed must be an integer, or a device int64"):
        dnn.Dropout()(ones(4), seed=ones(3, dtype="int64"))


def test_more_than_2_31_elements():
    op, x = dnn.Dropout(), periodic(np.ones((1, 1025), "float16"), 2**21)
    y, saved = op.forward(x, seed=1)
    rows = sample(y)[1]
    assert set(np.unique(rows)) == {0, 2} and (abs(rows.mean(1, "float64") - 1) < 0.2).all()
    assert len(np.unique(rows, axis=0)) == len(rows)
    assert np.array_equal(sample(op.backward(x, x, saved=saved, seed=1, out=(y,)).x)[1], rows)
