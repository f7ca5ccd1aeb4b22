import pytest


@pytest.fixture
def set_flag():
    """Sets PyTorch's flags for one test. `monkeypatch` cannot restore those that `__getattr__` serves."""
    before = []

    def set_flag(owner, name, value):
        before.append((owner, name, getattr(owner, name)))
        setattr(owner, name, value)

    yield set_flag
    for owner, name, value in reversed(before):
        setattr(owner, name, value)


@pytest.fixture
def true_float32(torch, set_flag):
    for owner in (torch.backends.cudnn.conv, torch.backends.cudnn.rnn):
        set_flag(owner, "fp32_precision", "ieee")
