"""The table of cuDNN's faults as a page, with a heading for each."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from cudnn_py.loader.names import dotted
from cudnn_py.runtime import faults
from cudnn_py.runtime.faults.fault import Engines, Fault, span

_PAGE = """# Known cuDNN faults

<!-- Written by tools/gen_docs.py from cudnn_py/runtime/faults/. Edit that. -->

These are the cases in which cuDNN crashes, or gives a wrong value without an error. Errors name them by these
headings. Each entry gives the condition and its effect, what cudnn_py does about it, and the evidence. `raw` and
`BackendDescriptor` guard against none, and the faults that
[depend on your values](../concepts/precision.md#graphs-and-descriptors) are yours to avoid in `Graph` and descriptors.

A fault counts for every release and GPU, unless its entry names some. GPUs are given by compute capability.
[Engines](../concepts/levels.md#glossary) are given with the kind of graph, since cuDNN numbers them anew for each kind.
Fused attention has one for each generation of GPUs. Ampere's, which is 1 in forward, also runs on the later ones.
Each fault has [a reproducer](../maintaining/testing.md#reproducers)."""


def _engines(own: Engines) -> str:
    knobs = " or ".join(f"{knob}={value}" for knob, value in own.knobs)
    text = f"{own.graph.replace('_', ' ')} {', '.join(map(str, own.marks))}" + f" with {knobs}" * bool(knobs)
    text += {None: "", False: " (full library)", True: " (JIT-only)"}[own.jit_only]
    return f"{text} ({span(own.versions)})" if own.versions else text


def _bounds(fault: Fault) -> Iterator[str]:
    if fault.versions:
        yield f"cuDNN {span(fault.versions)}" + (f", but not {dotted(fault.spared)}." if fault.spared else ".")
    if fault.capabilities:
        yield f"GPUs {span(fault.capabilities)}."
    if fault.mended:
        yield "Not from cuDNN {} on GPUs of {}.".format(*map(dotted, fault.mended))
    if engines := "; ".join(_engines(own) for own in fault.engines if own.marks):
        yield f"Engines: {engines}."


def _entry(fault: Fault) -> str:
    lines = (
        f"**Case:** {fault.condition}. **Effect:** {fault.effect}.",
        f"{fault.route}.",
        " ".join([*_bounds(fault), f"{fault.evidence[0].upper()}{fault.evidence[1:]}."]),
    )
    items = (textwrap.fill(line.replace(" * ", r" \* "), 118, break_on_hyphens=False) for line in lines)
    return f"## {fault.name}\n\n" + "\n\n".join(items)


def page() -> str:
    return "\n\n".join([_PAGE, *map(_entry, faults.FAULTS.values())]) + "\n"
