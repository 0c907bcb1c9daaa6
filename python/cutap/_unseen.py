"""Keeps our hooks out of what PyTorch makes from a module: pickles, deep copies and TorchScript.

Otherwise `torch.save(model)` would fail, or write a checkpoint that loads only beside cutap.
"""

from __future__ import annotations

import functools
import sys
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch

_HOOK_TABLES = ("_forward_hooks", "_forward_pre_hooks")

# PyTorch is removing TorchScript piece by piece.
SCRIPT_MODULE: Any = getattr(sys.modules.get("torch.jit"), "ScriptModule", ())
is_tracing: Callable[[], bool] = getattr(torch._C, "_is_tracing", lambda: False)


def is_ours(hook: object) -> bool:
    """By name, so that it holds for the hooks of either copy of the package."""
    return getattr(hook, "__name__", None) in ("cutap_tap", "cutap_first_call")


def _without_our_hooks(attributes: dict[str, Any]) -> dict[str, Any]:
    """Replacements for those of a module's hook tables that hold a hook of ours."""
    return {
        table: OrderedDict((key, hook) for key, hook in attributes[table].items() if not is_ours(hook))
        for table in _HOOK_TABLES
        if any(is_ours(hook) for hook in attributes.get(table, {}).values())
    }


def install() -> None:
    """Once for the process."""

    def __reduce_ex__(self: torch.nn.Module, protocol: Any) -> Any:
        reduced: Any = super(torch.nn.Module, self).__reduce_ex__(protocol)
        if isinstance(reduced, tuple) and len(reduced) > 2 and isinstance(state := reduced[2], dict):
            return (*reduced[:2], {**state, **_without_our_hooks(state)}, *reduced[3:])
        return reduced

    torch.nn.Module.__reduce_ex__ = __reduce_ex__  # type: ignore[method-assign, assignment]
    if hasattr(scripting := sys.modules.get("torch.jit._recursive"), "create_script_module"):
        _hide_from_scripting(scripting)


def _hide_from_scripting(scripting: Any) -> None:
    create_script_module = scripting.create_script_module

    @functools.wraps(create_script_module)
    def create_without_taps(nn_module: torch.nn.Module, *arguments: Any, **options: Any) -> Any:
        hidden = []
        for module in nn_module.modules():
            attributes = vars(module)
            replacements = _without_our_hooks(attributes)
            hidden.append((attributes, {table: attributes[table] for table in replacements}))
            attributes.update(replacements)
        try:
            return create_script_module(nn_module, *arguments, **options)
        finally:
            for attributes, tables in hidden:
                attributes.update(tables)

    scripting.create_script_module = create_without_taps
