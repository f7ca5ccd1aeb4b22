"""A language model in Llama's style, in plain PyTorch, with its RMS norm written out as that model has it."""

# mypy: allow-subclassing-any

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.nn import functional

LAYERS, WIDTH, HIDDEN, HEADS, KV_HEADS, CONTEXT, VOCABULARY = 8, 2048, 5632, 16, 4, 2048, 32000
_SIZE = WIDTH // HEADS


class Llama(nn.Module):
    """Gives the loss of predicting each next token."""

    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.norm, self.head = nn.Embedding(VOCABULARY, WIDTH), _Norm(), _linear(WIDTH, VOCABULARY)
        self.blocks = nn.ModuleList(_Block() for _ in range(LAYERS))
        angles = torch.outer(torch.arange(CONTEXT), 1e4 ** (-torch.arange(0, _SIZE, 2) / _SIZE)).repeat(1, 2)
        self.cos, self.sin = nn.Buffer(angles.cos()), nn.Buffer(angles.sin())

    def forward(self, tokens: Any, following: Any) -> Any:
        x = self.tokens(tokens)
        for block in self.blocks:
            x = block(x, self.cos, self.sin)
        return functional.cross_entropy(self.head(self.norm(x)).float().flatten(0, 1), following.flatten())


def batch(size: int) -> tuple[Any, Any]:
    text = torch.randint(VOCABULARY, (size, CONTEXT + 1))
    return text[:, :-1].contiguous(), text[:, 1:].contiguous()


class _Norm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(WIDTH))

    def forward(self, x: Any) -> Any:
        wide = x.float()
        return self.weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-5)).to(x.dtype)


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = _Norm(), _Norm()
        self.qkv = nn.ModuleList(_linear(WIDTH, heads * _SIZE) for heads in (HEADS, KV_HEADS, KV_HEADS))
        self.out, self.down = _linear(WIDTH, WIDTH), _linear(HIDDEN, WIDTH)
        self.gate, self.up = _linear(WIDTH, HIDDEN), _linear(WIDTH, HIDDEN)

    def forward(self, x: Any, cos: Any, sin: Any) -> Any:
        normal = self.attention_norm(x)
        q, k, v = (layer(normal).unflatten(-1, (-1, _SIZE)).transpose(1, 2) for layer in self.qkv)
        q, k = (t * cos + torch.cat((-t[..., _SIZE // 2 :], t[..., : _SIZE // 2]), -1) * sin for t in (q, k))
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.out(y.transpose(1, 2).flatten(2))
        normal = self.mlp_norm(x)
        return x + self.down(functional.silu(self.gate(normal)) * self.up(normal))


def _linear(inputs: int, outputs: int) -> Any:
    return nn.Linear(inputs, outputs, bias=False)
