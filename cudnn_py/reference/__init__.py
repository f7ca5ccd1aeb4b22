"""Each operation in plain NumPy float64, written for clarity, to compare results with."""

from cudnn_py.reference._activation import activation, activation_backward
from cudnn_py.reference._attention import multi_head_attention, multi_head_attention_backward
from cudnn_py.reference._batch_norm import batch_norm, batch_norm_backward
from cudnn_py.reference._common import relative_error
from cudnn_py.reference._convolution import (
    convolution,
    convolution_backward,
    convolution_transpose,
    convolution_transpose_backward,
)
from cudnn_py.reference._ctc_loss import ctc_loss, ctc_loss_backward
from cudnn_py.reference._dropout import dropout
from cudnn_py.reference._elementwise import elementwise, elementwise_backward
from cudnn_py.reference._linear import linear, linear_backward, matmul, matmul_backward
from cudnn_py.reference._local_response_norm import local_response_norm, local_response_norm_backward
from cudnn_py.reference._norms import (
    adaptive_layer_norm,
    adaptive_layer_norm_backward,
    add_layer_norm,
    add_layer_norm_backward,
    add_rms_norm,
    add_rms_norm_backward,
    group_norm,
    group_norm_backward,
    instance_norm,
    instance_norm_backward,
    layer_norm,
    layer_norm_backward,
    rms_norm,
    rms_norm_backward,
)
from cudnn_py.reference._pooling import pooling, pooling_backward
from cudnn_py.reference._reduce import reduce, reduce_backward
from cudnn_py.reference._rnn import rnn, rnn_backward
from cudnn_py.reference._scaled_dot_product import scaled_dot_product_attention, scaled_dot_product_attention_backward
from cudnn_py.reference._softmax import softmax, softmax_backward
from cudnn_py.reference._spatial_transformer import affine_grid, affine_grid_backward, grid_sample, grid_sample_backward

__all__ = [
    "activation",
    "activation_backward",
    "adaptive_layer_norm",
    "adaptive_layer_norm_backward",
    "add_layer_norm",
    "add_layer_norm_backward",
    "add_rms_norm",
    "add_rms_norm_backward",
    "affine_grid",
    "affine_grid_backward",
    "batch_norm",
    "batch_norm_backward",
    "convolution",
    "convolution_backward",
    "convolution_transpose",
    "convolution_transpose_backward",
    "ctc_loss",
    "ctc_loss_backward",
    "dropout",
    "elementwise",
    "elementwise_backward",
    "grid_sample",
    "grid_sample_backward",
    "group_norm",
    "group_norm_backward",
    "instance_norm",
    "instance_norm_backward",
    "layer_norm",
    "layer_norm_backward",
    "linear",
    "linear_backward",
    "local_response_norm",
    "local_response_norm_backward",
    "matmul",
    "matmul_backward",
    "multi_head_attention",
    "multi_head_attention_backward",
    "pooling",
    "pooling_backward",
    "reduce",
    "reduce_backward",
    "relative_error",
    "rms_norm",
    "rms_norm_backward",
    "rnn",
    "rnn_backward",
    "scaled_dot_product_attention",
    "scaled_dot_product_attention_backward",
    "softmax",
    "softmax_backward",
]
