"""Give Hugging Face's models cuDNN's attention: import this, and load one with `attn_implementation="cudnn_py"`."""

from typing import Any

from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask

import cudnn_py as dnn
from cudnn_py.torch import apply


def attention(module: Any, q: Any, k: Any, v: Any, mask: Any, dropout: float = 0.0, **given: Any) -> tuple[Any, None]:
    """`mask` is a boolean array with every rule about the keys, or the size of a causal window, or None."""
    is_causal = given["is_causal"] if given.get("is_causal") is not None else getattr(module, "is_causal", True)
    window, mask = (mask, None) if isinstance(mask, int) else (None, mask)
    is_causal, sinks = bool(window) or (is_causal and mask is None), given.get("s_aux")
    op = dnn.ScaledDotProductAttention(
        causal=is_causal and ("bottom_right" if q.shape[2] == 1 else True),
        window=(window - 1, 0) if window else None,
        scale=given.get("scaling"),
        softcap=given.get("softcap"),
        dropout=dropout,
    )
    y = apply(op, q, k, v, mask=mask, bias=given.get("position_bias"), sinks=None if sinks is None else sinks.float())
    return y.transpose(1, 2).contiguous(), None


def make_mask(**given: Any) -> Any:
    """Where a causal window is the only rule, give its size in place of the mask of PyTorch's attention."""
    window = getattr(given.get("config"), "sliding_window", None)
    if window and given.get("local_size") == window and given.get("allow_is_causal_skip", True):
        return window if (mask := sdpa_mask(**given | {"local_size": None})) is None else mask
    return sdpa_mask(**given)


AttentionInterface.register("cudnn_py", attention)
AttentionMaskInterface.register("cudnn_py", make_mask)
