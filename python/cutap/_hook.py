"""The forward hook of a tap, and the operator that carries it through torch.compile."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import torch

from . import _dynamo, _unseen
from ._site import Site

# The marks on the operator are not part of Inductor's cache key, so changing them needs a new version here.
_OPERATOR = "tap_v1"


def _shared_state() -> Any:
    """One for the process, which may hold this package twice: installed, and embedded in libcutap.so."""
    state: Any = sys.modules.setdefault(f"_cutap_{_OPERATOR}", ModuleType(f"_cutap_{_OPERATOR}"))
    if not hasattr(state, "library"):
        state.numbers = {}
        sites = state.sites = {}
        library: Any = torch.library.Library("cutap", "FRAGMENT")  # type: ignore[no-untyped-call]
        state.library = library
        # Any layout will do, so Inductor need not copy the tensor to give it the strides that it had eagerly.
        library.define(f"{_OPERATOR}(Tensor tensor, SymInt site) -> ()", tags=[torch.Tag.flexible_layout])
        library.impl(_OPERATOR, lambda tensor, site: sites[site].fire(tensor), "CompositeExplicitAutograd")
        torch.library.register_fake(f"cutap::{_OPERATOR}", lambda tensor, site: None, lib=library)
        # As in eager code, a tensor under vmap is passed over.
        library.impl(_OPERATOR, lambda tensor, site: None, "FuncTorchBatched")
        # Without this a call with no result is removed; declared as a mutation, it would turn cudagraphs off.
        torch.fx.node.has_side_effect(getattr(torch.ops.cutap, _OPERATOR).default)
        _unseen.install()
    return state


shared = _shared_state()
_numbers: dict[int, _dynamo.Number] = {}
_operator = getattr(torch.ops.cutap, _OPERATOR).default


def main_tensor(output: Any) -> Any:
    """The first floating-point tensor of a tuple, list, dict or dataclass; else its first tensor, or None."""
    if isinstance(output, torch.Tensor):
        return output
    if isinstance(output, dict):
        items = list(output.values())
    elif isinstance(output, (tuple, list)):
        items = list(output)
    elif hasattr(type(output), "__dataclass_fields__"):
        items = [getattr(output, field.name) for field in dataclasses.fields(output)]
    else:
        return None
    first = None
    for item in items:
        tensor = main_tensor(item)
        if tensor is not None and tensor.is_floating_point():
            return tensor
        if first is None:
            first = tensor
    return first


def make_hook(
    site: Site, enclosing: Iterator[tuple[str, Any]], select: Callable[[Any], Any] | None
) -> Callable[[Any, Any, Any], None]:
    """From now on `site` stands for its name, also in code that is already compiled.

    `enclosing` yields the tapped module and those around it, with their names.
    """
    # Numbered from 2, because Dynamo compiles 0 and 1 apart from other integers.
    index = shared.numbers.setdefault(site.name, len(shared.numbers) + 2)
    sites = shared.sites
    sites[index] = site
    number = _numbers.setdefault(index, _dynamo.Number(index))
    _dynamo.note_enclosing(number, enclosing)

    def cutap_tap(module: Any, inputs: Any, output: Any) -> None:
        tensor = main_tensor(output if select is None else select(output))
        if tensor is None:
            return
        if torch.compiler.is_compiling():
            if not _dynamo.is_exporting():
                _dynamo.share_code_between_layers()
                _fire_in_graph(tensor, number.value)
        # Activation checkpointing runs the forward pass again during the backward one.
        elif torch._C._current_graph_task_id() < 0 and not _unseen.is_tracing():
            sites[index].fire(tensor)

    _dynamo.only_inline(cutap_tap)
    return cutap_tap


def _fire_in_graph(tensor: Any, number: int) -> None:
    if hasattr(type(tensor), "to_local"):  # DTensor
        tensor = tensor.to_local()
    # Other subclasses would refuse an operator that they do not know.
    if not hasattr(type(tensor), "__tensor_flatten__"):
        _operator(tensor.detach(), number)
