"""Taps on the modules of a PyTorch model."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from . import _abi
from ._buffer import ActivationBuffer, positive
from ._patterns import matches, split_patterns, unwrapped_name

if TYPE_CHECKING:
    from ._site import Health, Site


class Taps:
    """The taps that one call of `cutap.tap` made. They stay until `remove`, whether or not this is kept."""

    def __init__(self) -> None:
        self._sites: dict[str, Site] = {}
        self._handles: list[Any] = []

    @property
    def names(self) -> list[str]:
        return list(self._sites)

    def health(self, timeout: float = 10.0) -> dict[str, Health]:
        """Waits for the steps so far to be measured, and gives each tap's account."""
        flush(timeout)
        return {name: site.health() for name, site in self._sites.items()}

    def remove(self) -> None:
        """Removes the hooks. A CUDA graph that was captured with them keeps its taps."""
        while self._handles:
            self._handles.pop().remove()

    def __len__(self) -> int:
        return len(self._sites)

    def __iter__(self) -> Iterator[str]:
        return iter(self._sites)

    def __enter__(self) -> Taps:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def tap(
    model: Any,
    pattern: str | Iterable[str],
    *,
    buffer: ActivationBuffer | None = None,
    every: int | None = None,
    from_nonfinite: bool = False,
    health: bool = True,
    select: Callable[[Any], Any] | None = None,
) -> Taps:
    """Measures the output of each matching module at every step. Call it before compiling or capturing.

    Args:
        model: A `torch.nn.Module`. A tap has its module's name from `named_modules()`.
        pattern: Globs, in a list or joined by commas. Each matches the end of a module's name
            ("layers.*.mlp") or the name of its class ("*Attention").
        buffer: Raw tensors go here, with the tap's name as `meta`. Otherwise they go to the folder
            CUTAP_DUMP, if that is set.
        every: Take the raw tensor at every Nth step.
        from_nonfinite: Take raw tensors at every step once any tap has seen a NaN or an infinity.
        health: False takes raw tensors only.
        select: Picks the tensor from a module's output. The default is its first floating-point tensor.
    """
    import torch

    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"cutap: tap() takes a torch.nn.Module, not {type(model).__name__}")
    patterns = split_patterns(pattern)
    if not patterns:
        raise ValueError("cutap: tap() needs a pattern, such as 'layers.*.mlp'")
    if from_nonfinite and not health:
        raise ValueError("cutap: from_nonfinite needs health, which is what finds the first NaN")
    options = _abi.TapOptions(
        flags=(0 if health else _abi.TAP_NO_HEALTH) | (_abi.TAP_RAW_FROM_NONFINITE if from_nonfinite else 0),
        raw_every=positive("every", every, bits=32),
        buffer=None if buffer is None else buffer._native.address,
    )
    modules, unmatched = find_modules(model, patterns)
    for missing in unmatched:
        names = [name for name, _ in model.named_modules() if name]
        examples = ", ".join(names[:: len(names) // 5 + 1]) or type(model).__name__
        warnings.warn(
            f"cutap: the pattern {missing!r} matches no module's name or class; names are like {examples}",
            stacklevel=2,
        )
    return attach(model, modules, options, buffer, select)


def flush(timeout: float = 10.0) -> None:
    """Waits until all that taps have taken is in the metrics and the dump folder. Also happens at exit."""
    functions = _abi.functions()
    functions.check(functions.taps_flush(int(min(max(timeout, 0), 1e9) * 1e9)))


def find_modules(model: Any, patterns: list[str]) -> tuple[dict[str, Any], list[str]]:
    """The matching modules by their taps' names, and the patterns with no match, which the report names."""
    import torch

    found: dict[str, Any] = {}
    counts = dict.fromkeys(patterns, 0)
    for path, module in model.named_modules():
        # A ModuleList is never called, and a wrapper gives what the module inside it gives.
        holds_only = type(module).forward is torch.nn.Module.forward and "forward" not in vars(module)
        if holds_only or any(child and not unwrapped_name(child) for child in module._modules):
            continue
        name, class_name = unwrapped_name(path), type(module).__name__
        for pattern in patterns:
            if matches(pattern, name, class_name):
                found[name or class_name] = module
                counts[pattern] += 1
    for pattern, count in counts.items():
        _abi.functions().taps_report_pattern(_abi.encode(pattern), count)
    return found, [pattern for pattern, count in counts.items() if count == 0]


def attach(
    model: Any,
    modules: dict[str, Any],
    options: _abi.TapOptions,
    buffer: ActivationBuffer | None,
    select: Callable[[Any], Any] | None,
) -> Taps:
    """A module has one tap: a later one replaces the earlier."""
    from ._hook import make_hook
    from ._site import Site
    from ._unseen import is_ours

    taps = Taps()
    by_name = {unwrapped_name(path): module for path, module in model.named_modules()}
    for name, module in modules.items():
        for key in [key for key, hook in module._forward_hooks.items() if is_ours(hook)]:
            del module._forward_hooks[key]
        site = taps._sites[name] = Site(name, options, buffer)
        enclosing = ((part, by_name[part]) for part in _prefixes(name) if part in by_name)
        taps._handles.append(module.register_forward_hook(make_hook(site, enclosing, select)))

    # Now, while there is memory left and no graph is being captured. A failure shows when a tap fires.
    for device in {weight.device for module in modules.values() for weight in module.parameters()}:
        if device.type == "cuda":
            _abi.functions().taps_reserve(_abi.encode(str(device)))
    return taps


def _prefixes(name: str) -> Iterator[str]:
    while name:
        yield name
        name = name.rpartition(".")[0]
