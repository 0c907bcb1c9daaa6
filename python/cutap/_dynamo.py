"""Keeps taps from changing what Dynamo compiles, and how often.

This leans on private parts of PyTorch. Where one is missing, taps still work, and cost more compilations.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch


class Number:
    """What tells one tap from another in a graph: a constant, or else an input of the graph."""

    def __init__(self, value: int) -> None:
        self.value = value


# For each class, and each name under which a module of it has taps inside: those taps' numbers.
_inside: dict[type, dict[str, set[Number]]] = {}


def note_enclosing(number: Number, modules: Iterator[tuple[str, Any]]) -> None:
    for name, module in modules:
        _inside.setdefault(type(module), {}).setdefault(name, set()).add(number)


def share_code_between_layers() -> None:
    """Dynamo runs this, for real, just before it reads a tap's number.

    Layers that are compiled one by one share their compiled code. A constant in it would have each compiled
    afresh, until Dynamo gives up, so their numbers become inputs. Elsewhere they stay constants: some
    backends take any integer input for the batch size.
    """
    with contextlib.suppress(AttributeError, KeyError):
        dynamic = sys.modules["torch.fx.experimental.sym_node"].DynamicInt
        tracer = sys.modules["torch._dynamo.symbolic_convert"].InstructionTranslator.current_tx()
        for local in tracer.f_locals.values():
            layers = _inside.get(type(local), {})
            for numbers in layers.values() if len(layers) > 1 else ():
                for number in numbers:
                    if type(number.value) is int:
                        number.value = dynamic(number.value)


def is_exporting() -> bool:
    """Dynamo runs this for real too. In PyTorch 2.11 it takes a traced is_exporting() to be always true."""
    return bool(getattr(torch.compiler, "is_exporting", bool)())


# What torch.compiler.assume_constant_result does, less the seconds that it takes to import Dynamo.
for _function in (share_code_between_layers, is_exporting):
    vars(_function)["_dynamo_marked_constant"] = True


def only_inline(function: Callable[..., Any]) -> None:
    """Has Dynamo trace `function` into its caller's graph, but never make a graph of it or its callees."""
    with contextlib.suppress(AttributeError):
        frames: Any = torch._C._dynamo.eval_frame
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
