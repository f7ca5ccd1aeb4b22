import pytest


@pytest.fixture
def numba():
    """`numba.cuda`."""
    numba = pytest.importorskip("numba.cuda")
    if not numba.is_available():
        pytest.skip("this Numba has no GPU")
    return numba


@pytest.fixture
def core():
    """The first GPU, as a current `cuda.core.Device`."""
    from cuda.core import Device

    device = Device(0)
    device.set_current()
    return device
