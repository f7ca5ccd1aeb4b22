"""What the fused engines accept but get wrong, or refuse without a useful reason."""

from __future__ import annotations

from typing import Any

from cudnn_py import _foreign, loader
from cudnn_py.errors import NotSupportedError
from cudnn_py.graph.compile.attention_guards import loses_keys
from cudnn_py.ops.scaled_dot_product_attention import common
from cudnn_py.ops.scaled_dot_product_attention.arguments import (
    FP8,
    AttentionInputs,
    Extents,
    Settings,
    has_offsets,
    lengths_between,
    on_host,
)
from cudnn_py.runtime.faults import has_fault

MAX_BATCH = 65535
"""A larger batch, or more heads, is accepted and then fails to launch."""
_TRAIN_AS_AMPERE = (8, 12)  # the major compute capabilities whose only backward engine is Ampere's
_SOUND_V_SIZE = 136


def simplified(settings: Settings, inputs: AttentionInputs) -> Settings:
    """The same masks, in the form that the engines are best at."""
    _, _, _, steps, keys = Extents.of(inputs)
    if settings.window:  # sides wider than the sequences could overflow the engines' int32
        left, right = (None if side is None or side >= steps + keys else side for side in settings.window)
        right = None if settings.causal else right
        settings = settings._replace(window=None if left is None and right is None else (left, right))
    if settings.causal == "bottom_right":
        if steps == keys and all(extent is None for extent in common.extents(inputs)):
            return settings._replace(causal=True)
        if steps == 1 and not (settings.window or inputs.alibi_slopes):
            return settings._replace(causal=False)
    return settings


def needs_two_queries(inputs: AttentionInputs, capability: tuple[int, int]) -> bool:
    """Whether this is FP8 with one query, for which Hopper has no engine."""
    is_single = inputs.q_offsets is None and inputs.q.shape[2] == 1
    return bool(inputs.q.dtype.name in FP8 and capability[0] == 9 and is_single)


def has_padding(inputs: AttentionInputs) -> bool:
    return inputs.q_lengths is not None or inputs.kv_lengths is not None


def pads_as_ragged(inputs: AttentionInputs, capability: tuple[int, int]) -> bool:
    """Whether to describe padded arrays as ragged ones, which keeps the newer engines from loading the padding.

    Ampere's engines need no such help. They serve pages, and all lengths on compute capability 8 and 12, where backward
    refuses many ragged batches. They do not take FP8.
    """
    is_paged = inputs.page_table is not None
    if inputs.q.dtype.name not in FP8 and (is_paged or capability[0] in _TRAIN_AS_AMPERE):
        return False
    is_padded = inputs.q_lengths is not None if is_paged else has_padding(inputs)
    return is_padded and has_fault("sdpa-padding", capability)


def v_size_for_backward(inputs: AttentionInputs, capability: tuple[int, int]) -> int:
    """The size that backward pads the vectors of `v` to."""
    size, v_size = inputs.q.shape[-1], inputs.v.shape[-1]
    is_ragged = has_offsets(inputs) or pads_as_ragged(inputs, capability)
    is_faulty = has_fault("sdpa-ragged-head-sizes", capability)
    return _SOUND_V_SIZE if is_ragged and is_faulty and loses_keys(size, v_size) else int(v_size)


def may_skip(settings: Settings, inputs: AttentionInputs, without_keys: bool = True) -> bool:
    """Whether the engines may find nothing to do for some real steps, whose results they then leave unwritten.

    `without_keys` says that they do so for a sequence that has no keys.
    """
    _, _, _, steps, keys = Extents.of(inputs)
    fewest_keys = _shortest(inputs.kv_lengths, inputs.kv_offsets, keys)
    overhangs = steps > fewest_keys and (settings.window is not None or settings.causal == "bottom_right")
    return overhangs or (without_keys and not fewest_keys) or not _shortest(inputs.q_lengths, inputs.q_offsets, steps)


def leaves_steps_out(settings: Settings, inputs: AttentionInputs) -> bool:
    """Whether the arrays may have steps that no sequence uses, or keys that no query sees."""
    _, _, _, steps, keys = Extents.of(inputs)
    is_masked = settings.causal or settings.window
    return any(extent is not None for extent in common.extents(inputs)) or bool(is_masked and keys != steps)


def _shortest(lengths: Any, offsets: Any, total: int) -> int:
    """A length on the device may be 0."""
    if on_host(offsets):
        lengths = lengths_between(offsets)
    if on_host(lengths):
        return int(min(lengths))
    return total if lengths is None and offsets is None else 0


def _refuse_if(condition: object, reason: str) -> None:
    if condition:
        raise NotSupportedError(reason)


def _needs(version: tuple[int, int, int], condition: object, what: str) -> None:
    loaded = loader.load().version
    _refuse_if(
        condition and loaded < version,
        f"{what} needs cuDNN {_foreign.dotted(version)} for fused attention, but {_foreign.dotted(loaded)} is loaded",
    )


def require_forward(settings: Settings, inputs: AttentionInputs, capability: tuple[int, int]) -> None:
    settings, (batch, heads, _, steps, keys) = simplified(settings, inputs), Extents.of(inputs)
    width = max(inputs.q.shape[-1], inputs.v.shape[-1])
    ragged, biased, paged = has_offsets(inputs), inputs.bias or inputs.mask, inputs.page_table is not None
    bottom_right, left = settings.causal == "bottom_right", settings.window and settings.window[0] is not None

    _refuse_if(capability < (8, 0), f"fused attention needs compute capability 8.0, not {_foreign.dotted(capability)}")
    _needs((9, 10, 2), has_fault("sdpa-9.10", capability), "a correct result")
    _needs(
        (9, 14, 1),
        has_fault("sdpa-9.14-window", capability) and left and not settings.causal and keys > 1024,
        "a window without causal on over 1,024 keys",
    )
    _needs((9, 5, 0), paged, "page_table")
    _needs((9, 6, 0), ragged, "a ragged batch")
    _needs((9, 6, 0), pads_as_ragged(inputs, capability), "ignoring the padding after q_lengths or kv_lengths")
    _needs((9, 7, 0), paged and ragged, "page_table with q_offsets")
    _needs((9, 6, 0), bottom_right, "causal='bottom_right'")
    _needs((9, 10, 2), left and (biased or settings.dropout or settings.causal is not True), "this use of window")
    _needs((9, 10, 2), steps == 1 and (settings.causal or settings.window), "a mask on a single query")
    _needs((9, 10, 2), width > (256 if capability[0] == 9 and not paged else 128), f"a head size of {width}")

    _refuse_if(settings.scale <= 0, f"scale is {settings.scale}, but fused attention needs one above 0")
    _refuse_if(steps == keys == 1, "fused attention does not take a single query with a single key")
    _refuse_if(heads > MAX_BATCH, f"q has {heads:,} heads, but fused attention takes up to {MAX_BATCH:,}")
    _refuse_if(
        batch > MAX_BATCH and (ragged or settings.dropout),
        f"the batch is {batch:,}, but with offsets or dropout fused attention takes up to {MAX_BATCH:,}",
    )
    _refuse_if(
        bottom_right and (biased or settings.dropout),
        "fused attention does not combine causal='bottom_right' with a bias, a mask or dropout",
    )
    if paged:
        size = inputs.k.shape[2]
        _refuse_if(size & (size - 1), f"k has pages of {size} steps, but fused attention needs a power of two")
    if inputs.q.dtype.name in FP8:
        _refuse_if(
            capability < (9, 0), f"FP8 attention needs compute capability 9.0, not {_foreign.dotted(capability)}"
        )
        _refuse_if(
            biased or inputs.alibi_slopes or settings.dropout or settings.softcap,
            "FP8 attention takes no bias, mask, alibi_slopes, dropout or softcap",
        )
        _refuse_if(
            bottom_right and capability < (10, 0), "FP8 with causal='bottom_right' needs compute capability 10.0"
        )
        for name, size in (("q", inputs.q.shape[-1]), ("v", inputs.v.shape[-1])):
            _refuse_if(size % 16, f"{name} has a head size of {size}, but FP8 attention needs a multiple of 16")


def require_backward(settings: Settings, inputs: AttentionInputs, dbias: bool, capability: tuple[int, int]) -> None:
    require_forward(settings, inputs, capability)
    if inputs.q.dtype.name in FP8:
        sizes = inputs.q.shape[-1], inputs.v.shape[-1]
        _refuse_if(
            capability[0] == 9 and sizes != (128, 128),
            f"q and v have head sizes of {sizes[0]} and {sizes[1]}, but on this GPU FP8 attention only trains at 128",
        )
        _refuse_if(
            any(extent is not None for extent in common.extents(inputs)),
            "FP8 attention has no backward with lengths or offsets",
        )
    _needs((9, 5, 0), dbias, "the gradient of bias")
    _needs((9, 18, 0), settings.deterministic and capability[0] == 10, "deterministic=True on this GPU")
    _refuse_if(
        dbias and Extents.of(inputs).batch > MAX_BATCH,
        f"fused attention gives the gradient of bias for batches of up to {MAX_BATCH:,}",
    )
    _refuse_if(
        dbias and settings.softcap and has_fault("sdpa-softcap-bias-gradient", capability),
        "softcap is set, and with it fused attention is wrong when it also gives the gradient of bias; "
        'leave "bias" out of needs if you can',
    )
    _refuse_if(
        (inputs.bias or inputs.mask) and Extents.of(inputs).keys == 1 and has_fault("sdpa-lone-hidden-key", capability),
        "k has a single step, and with a bias or a mask that may hide it, fused attention's gradients are NaN",
    )
    _refuse_if(
        inputs.q_offsets is not None and capability[0] in _TRAIN_AS_AMPERE,
        f"on compute capability {_foreign.dotted(capability)}, fused attention has no backward for q_offsets",
    )
    _refuse_if(
        inputs.kv_offsets is not None and settings.deterministic and capability[0] in _TRAIN_AS_AMPERE,
        f"on compute capability {_foreign.dotted(capability)}, fused attention has no deterministic backward for "
        "kv_offsets",
    )
    width, most = max(inputs.q.shape[-1], inputs.v.shape[-1]), 256 if capability[0] == 9 else 128
    _refuse_if(width > most, f"the head size is {width}, but on this GPU fused attention trains up to {most}")
