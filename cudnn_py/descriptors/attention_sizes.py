"""The sizes that define a multi-head attention layer, and where they put its weights."""

from __future__ import annotations

import math
from typing import NamedTuple, Self, TypeAlias

from cudnn_py import _checks
from cudnn_py.errors import BadParamError

KeyProjection: TypeAlias = int | tuple[int | None, int | None] | None


class Weight(NamedTuple):
    """One (out, in) matrix or bias vector in the packed weights. All figures are in elements."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class AttentionSizes(NamedTuple):
    """A projection's size is per head, except the output's. 0 means that there is no such projection."""

    heads: int
    q_size: int
    k_size: int
    v_size: int
    q_proj: int
    k_proj: int
    v_proj: int
    out_proj: int
    bias: bool

    @classmethod
    def check(
        cls,
        heads: int,
        q_size: int,
        k_size: int | None,
        v_size: int | None,
        qk_proj: KeyProjection,
        v_proj: int | None,
        out_proj: int | None,
        bias: bool,
    ) -> Self:
        pair = tuple(qk_proj) if isinstance(qk_proj, (tuple, list)) else (qk_proj, qk_proj)
        if len(pair) != 2:
            raise BadParamError(f"qk_proj is {_checks.brief(qk_proj)}, but must be a size or a pair of sizes")
        projections = zip(("qk_proj", "qk_proj", "v_proj", "out_proj"), (*pair, v_proj, out_proj), strict=True)
        q, k, v, out = (0 if size is None else _checks.integer(name, size) for name, size in projections)
        sizes = cls(
            _checks.integer("heads", heads, 1),
            _checks.integer("q_size", q_size, 1),
            _checks.integer("k_size", q_size if k_size is None else k_size, 1),
            _checks.integer("v_size", q_size if v_size is None else v_size, 1),
            q,
            k,
            v,
            out,
            _checks.flag("bias", bias),
        )
        if sizes.key_width != (k or sizes.k_size):
            raise BadParamError(
                f"each head would compare queries of size {sizes.key_width} with keys of size {k or sizes.k_size}; "
                "make q_size and k_size equal, or project both to one size with qk_proj"
            )
        largest = max(sizes.weight_count, heads * sizes.key_width, heads * sizes.value_width)
        if largest > _checks.INT_MAX:
            raise BadParamError(
                f"heads and the sizes make {largest:,} values in one array, but cuDNN's limit is {_checks.INT_MAX:,}"
            )
        return sizes

    @property
    def key_width(self) -> int:
        return self.q_proj or self.q_size

    @property
    def value_width(self) -> int:
        return self.v_proj or self.v_size

    @property
    def out_size(self) -> int:
        return self.out_proj or self.heads * self.value_width

    @property
    def default_scale(self) -> float:
        return 1 / math.sqrt(self.key_width)

    @property
    def weights(self) -> dict[str, Weight]:
        """Packed-weights format 1: the q, k, v and o matrices, each column-major, then their biases.

        There is no padding, and whatever the layer lacks takes no space. It is cuDNN 9's own layout.
        """
        shapes = {
            "q": (self.heads * self.q_proj, self.q_size),
            "k": (self.heads * self.k_proj, self.k_size),
            "v": (self.heads * self.v_proj, self.v_size),
            "o": (self.out_proj, self.heads * self.value_width),
        }
        matrices = {name: shape for name, shape in shapes.items() if shape[0]}
        biases = {f"{name}_bias": shape[:1] for name, shape in matrices.items() if self.bias}
        layout, offset = {}, 0
        for name, shape in (*matrices.items(), *biases.items()):
            layout[name] = Weight(offset, shape, (1, shape[0])[: len(shape)])
            offset += math.prod(shape)
        return layout

    @property
    def weight_count(self) -> int:
        return sum(math.prod(weight.shape) for weight in self.weights.values())
