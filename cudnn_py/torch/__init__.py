"""cuDNN under PyTorch's autograd: any operation, functions of `torch.nn.functional`, and a `torch.compile` backend."""

from cudnn_py.torch import releases

releases.require_exact_strides()

# ruff: noqa: E402
from cudnn_py.torch import backend, exported
from cudnn_py.torch.attention import scaled_dot_product_attention
from cudnn_py.torch.convolution import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d
from cudnn_py.torch.ctc import ctc_loss
from cudnn_py.torch.dispatch import apply
from cudnn_py.torch.multi_head import multi_head_attention
from cudnn_py.torch.norms import batch_norm, group_norm, instance_norm, layer_norm, rms_norm
from cudnn_py.torch.pooling import avg_pool1d, avg_pool2d, avg_pool3d, max_pool1d, max_pool2d, max_pool3d
from cudnn_py.torch.products import linear
from cudnn_py.torch.recurrent import rnn
from cudnn_py.torch.softmaxes import log_softmax, softmax
from cudnn_py.torch.spatial_transformer import affine_grid, grid_sample

backend.register()
exported.register()

__all__ = [
    "affine_grid",
    "apply",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "ctc_loss",
    "grid_sample",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "linear",
    "log_softmax",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "multi_head_attention",
    "rms_norm",
    "rnn",
    "scaled_dot_product_attention",
    "softmax",
]
