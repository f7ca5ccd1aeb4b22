"""Give Hugging Face's models cuDNN's attention: import this, and load one with `attn_implementation="cudnn_py"`.

As a program, it runs a small Mistral with random weights. That needs a GPU, PyTorch and transformers.
"""

import sys
from typing import Any

import cudnn_py as dnn

try:
    import torch
    from transformers import AttentionInterface, AttentionMaskInterface, AutoModel, MistralConfig
    from transformers.masking_utils import sdpa_mask

    from cudnn_py.torch import apply
except ImportError as error:
    if __name__ != "__main__":
        raise
    print(f"No kernel ran: this example needs a GPU, PyTorch and transformers ({error})")
    sys.exit()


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


def run_model(implementation: str, dtype: Any) -> Any:
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = MistralConfig(vocab_size=99, num_hidden_layers=2, sliding_window=8, initializer_range=0.1, **sizes)
    model = AutoModel.from_config(config, attn_implementation=implementation).to("cuda", dtype)
    with torch.no_grad():
        return model(torch.randint(99, (2, 24)).cuda()).last_hidden_state.cpu().numpy()


def main() -> None:
    try:
        dnn.Handle().close()
    except (dnn.NoDeviceError, dnn.UnsupportedDeviceError) as error:
        print(f"No kernel ran: {error.reason}")
        return
    difference = dnn.reference.relative_error(run_model("cudnn_py", torch.float16), run_model("eager", torch.float32))
    print(f"float16 beside Hugging Face's own attention in float32: relative error {difference:.1e}")
    if not difference < 1e-2:
        sys.exit("the outputs differ")


if __name__ == "__main__":
    main()
