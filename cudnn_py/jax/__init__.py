"""cuDNN under JAX's transformations: any operation, and `dot_product_attention`."""

import jax

from cudnn_py.errors import NotSupportedError

if jax.__version_info__ < (0, 10):
    raise NotSupportedError(f"cudnn_py.jax needs JAX 0.10 or later, and this is {jax.__version__}; upgrade it")

from cudnn_py.jax.attention import dot_product_attention
from cudnn_py.jax.dispatch import apply

__all__ = ["apply", "dot_product_attention"]
