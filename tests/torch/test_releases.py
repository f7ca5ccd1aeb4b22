"""Older releases of PyTorch are told which one is needed."""

import runpy

import pytest

import cudnn_py as dnn

torch = pytest.importorskip("torch")
ours = pytest.importorskip("cudnn_py.torch")


def test_the_import_names_the_release(monkeypatch):
    monkeypatch.delattr(torch.Tag, "needs_exact_strides")
    with pytest.raises(dnn.NotSupportedError, match=r"cudnn_py\.torch needs PyTorch 2\.9 or later, and this is 2"):
        runpy.run_path(ours.__file__)


def test_only_what_follows_the_tf32_flags_is_refused_without_them(monkeypatch):
    monkeypatch.setattr(ours.releases, "HAS_FP32_PRECISION", False)
    x = torch.empty(2, 2, 8, 8, device="meta")
    with pytest.raises(dnn.NotSupportedError, match=r"convolution needs PyTorch 2\.9"):
        ours.conv2d(x, x)
    with pytest.raises(dnn.NotSupportedError, match=r"attention needs PyTorch 2\.9"):
        ours.scaled_dot_product_attention(x, x, x)
    assert ours.softmax(x, -1).shape == x.shape
