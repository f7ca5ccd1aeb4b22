# The public names. `__init__.py` reads this file, and imports each name when it is first used.

from . import raw, reference
from ._core.plan import Plan
from ._core.run import Run
from .arrays.device_array import DeviceArray
from .arrays.registry import register_array_type
from .arrays.spec import TensorSpec
from .arrays.view import asarray
from .descriptors.activation import ActivationDescriptor
from .descriptors.attention import AttentionDescriptor
from .descriptors.batch_norm import BatchNormDescriptor
from .descriptors.convolution import ConvolutionDescriptor
from .descriptors.ctc_loss import CTCLossDescriptor
from .descriptors.dropout import DropoutDescriptor, DropoutState
from .descriptors.filter import FilterDescriptor
from .descriptors.lrn import LRNDescriptor
from .descriptors.op_tensor import OpTensorDescriptor
from .descriptors.pooling import PoolingDescriptor
from .descriptors.reduce_tensor import ReduceTensorDescriptor
from .descriptors.rnn import RNNDescriptor
from .descriptors.rnn_data import RNNDataDescriptor
from .descriptors.seq_data import SeqDataDescriptor
from .descriptors.spatial_transformer import SpatialTransformerDescriptor
from .descriptors.tensor import TensorDescriptor
from .errors import (
    BadParamError,
    ClosedError,
    CudnnError,
    ExecutionFailedError,
    InternalError,
    LibraryError,
    NoDeviceError,
    NotInitializedError,
    NotSupportedError,
    OutOfMemoryError,
    UnsupportedDeviceError,
)
from .graph.backend.descriptor import BackendDescriptor
from .graph.builder import Graph
from .graph.cache.disk_cache import set_cache_dir
from .graph.core import GraphTensor
from .graph.device import DeviceDescription
from .graph.engines import Engine
from .graph.plan import GraphPlan
from .ops.activation.operation import Activation
from .ops.base.contract import NothingSaved, OnlyX
from .ops.base.operation import Operation
from .ops.base.plans import BackwardPlan, ForwardPlan, OutputPlan
from .ops.batch_norm.arguments import BatchNormGrads, BatchNormOutput, BatchNormSaved
from .ops.batch_norm.operation import BatchNorm
from .ops.caches import cache_info, clear_cache, set_cache_capacity
from .ops.convolution.arguments import ConvolutionGrads, ConvolutionSaved
from .ops.convolution.operation import Convolution, ConvolutionTranspose
from .ops.ctc_loss.arguments import CTCLossGrads, CTCLossSaved
from .ops.ctc_loss.operation import CTCLoss
from .ops.dropout.operation import Dropout
from .ops.dropout.routes import DropoutSaved
from .ops.elementwise.operation import Elementwise, Operands
from .ops.linear.arguments import LinearGrads, MatmulGrads, ProductSaved
from .ops.linear.operation import Linear, Matmul
from .ops.local_response_norm.operation import LocalResponseNorm
from .ops.multi_head_attention.arguments import MultiHeadAttentionGrads, MultiHeadAttentionSaved
from .ops.multi_head_attention.operation import MultiHeadAttention
from .ops.norms.adding import AddLayerNorm, AddRMSNorm
from .ops.norms.arguments import AddNormGrads, AddNormOutput, NormGrads, NormSaved, RMSNormSaved
from .ops.norms.operation import AdaptiveLayerNorm, GroupNorm, InstanceNorm, LayerNorm, RMSNorm
from .ops.pooling.operation import Pooling
from .ops.pooling.routes import PoolingSaved
from .ops.reduce.operation import Reduce
from .ops.rnn.arguments import RNNGrads, RNNOutput, RNNSaved
from .ops.rnn.operation import RNN
from .ops.scaled_dot_product_attention.arguments import AttentionGrads, AttentionSaved
from .ops.scaled_dot_product_attention.operation import ScaledDotProductAttention
from .ops.softmax.operation import Softmax
from .ops.spatial_transformer.affine_grid import AffineGridGrads
from .ops.spatial_transformer.grid_sample import GridSampleGrads
from .ops.spatial_transformer.operation import AffineGrid, GridSample
from .runtime.handle import Handle
from .runtime.log import disable_logging, enable_logging
from .runtime.support import check_support

__version__: str

__all__ = [
    "RNN",
    "Activation",
    "ActivationDescriptor",
    "AdaptiveLayerNorm",
    "AddLayerNorm",
    "AddNormGrads",
    "AddNormOutput",
    "AddRMSNorm",
    "AffineGrid",
    "AffineGridGrads",
    "AttentionDescriptor",
    "AttentionGrads",
    "AttentionSaved",
    "BackendDescriptor",
    "BackwardPlan",
    "BadParamError",
    "BatchNorm",
    "BatchNormDescriptor",
    "BatchNormGrads",
    "BatchNormOutput",
    "BatchNormSaved",
    "CTCLoss",
    "CTCLossDescriptor",
    "CTCLossGrads",
    "CTCLossSaved",
    "ClosedError",
    "Convolution",
    "ConvolutionDescriptor",
    "ConvolutionGrads",
    "ConvolutionSaved",
    "ConvolutionTranspose",
    "CudnnError",
    "DeviceArray",
    "DeviceDescription",
    "Dropout",
    "DropoutDescriptor",
    "DropoutSaved",
    "DropoutState",
    "Elementwise",
    "Engine",
    "ExecutionFailedError",
    "FilterDescriptor",
    "ForwardPlan",
    "Graph",
    "GraphPlan",
    "GraphTensor",
    "GridSample",
    "GridSampleGrads",
    "GroupNorm",
    "Handle",
    "InstanceNorm",
    "InternalError",
    "LRNDescriptor",
    "LayerNorm",
    "LibraryError",
    "Linear",
    "LinearGrads",
    "LocalResponseNorm",
    "Matmul",
    "MatmulGrads",
    "MultiHeadAttention",
    "MultiHeadAttentionGrads",
    "MultiHeadAttentionSaved",
    "NoDeviceError",
    "NormGrads",
    "NormSaved",
    "NotInitializedError",
    "NotSupportedError",
    "NothingSaved",
    "OnlyX",
    "OpTensorDescriptor",
    "Operands",
    "Operation",
    "OutOfMemoryError",
    "OutputPlan",
    "Plan",
    "Pooling",
    "PoolingDescriptor",
    "PoolingSaved",
    "ProductSaved",
    "RMSNorm",
    "RMSNormSaved",
    "RNNDataDescriptor",
    "RNNDescriptor",
    "RNNGrads",
    "RNNOutput",
    "RNNSaved",
    "Reduce",
    "ReduceTensorDescriptor",
    "Run",
    "ScaledDotProductAttention",
    "SeqDataDescriptor",
    "Softmax",
    "SpatialTransformerDescriptor",
    "TensorDescriptor",
    "TensorSpec",
    "UnsupportedDeviceError",
    "asarray",
    "cache_info",
    "check_support",
    "clear_cache",
    "disable_logging",
    "enable_logging",
    "raw",
    "reference",
    "register_array_type",
    "set_cache_capacity",
    "set_cache_dir",
]
