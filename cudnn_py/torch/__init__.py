"""Functions of `torch.nn.functional`, computed by cuDNN, with autograd, autocast and `torch.compile`."""

from cudnn_py.torch.attention import scaled_dot_product_attention
from cudnn_py.torch.convolution import conv1d, conv2d, conv3d, conv_transpose2d
from cudnn_py.torch.ctc import ctc_loss
from cudnn_py.torch.multi_head import multi_head_attention
from cudnn_py.torch.norms import batch_norm, layer_norm, rms_norm
from cudnn_py.torch.pooling import avg_pool2d, max_pool2d
from cudnn_py.torch.softmaxes import log_softmax, softmax

__all__ = [
    "avg_pool2d",
    "batch_norm",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose2d",
    "ctc_loss",
    "layer_norm",
    "log_softmax",
    "max_pool2d",
    "multi_head_attention",
    "rms_norm",
    "scaled_dot_product_attention",
    "softmax",
]
