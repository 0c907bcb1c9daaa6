"""Runs a callback when a module has finished importing, without importing it."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_waiting: dict[str, list[Callable[[ModuleType], None]]] = {}


def after_import(name: str, callback: Callable[[ModuleType], None]) -> None:
    """Calls `callback(module)` once: now if `name` is imported, else at the end of its import.

    The callback runs inside the program's import statement, so it must not raise.
    """
    module = sys.modules.get(name)
    spec = getattr(module, "__spec__", None)
    if module is not None and not getattr(spec, "_initializing", False):
        callback(module)
        return
    _waiting.setdefault(name, []).append(callback)
    if spec is not None:
        _watch(spec)
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def hide_from_dynamo(eval_frame: ModuleType) -> None:
    """Dynamo would count and log our finders' frames when a compiled function imports something."""
    with contextlib.suppress(Exception):
        for finder in (_Finder, globals()["__loader__"]):  # The copy in libcutap.so has a finder of its own.
            if hasattr(finder, "find_spec"):
                eval_frame.skip_code(finder.find_spec.__code__)


def _watch(spec: ModuleSpec) -> None:
    # importlib clears `spec._initializing` after the module's body has run. Waiting for that, unlike wrapping
    # the loader, works for an import that has already begun and adds no frame to the program's tracebacks.
    original: Any = type(spec)
    if not isinstance(spec, ModuleSpec):
        return  # A finder's look-alike may not let its class be changed.

    class Watched(original):  # type: ignore[misc]
        def __setattr__(self, attribute: str, value: object) -> None:
            super().__setattr__(attribute, value)
            if attribute == "_initializing" and not value:
                self.__class__ = original
                # A module whose import failed is gone from sys.modules, and may be tried again.
                if (module := sys.modules.get(spec.name)) is not None:
                    for callback in _waiting.pop(spec.name, ()):
                        callback(module)

    spec.__class__ = Watched


class _Finder:
    """Finds nothing itself: it marks the specs that the finders behind it return."""

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        for finder in sys.meta_path[sys.meta_path.index(cls) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)) is not None:
                _watch(spec)
                return spec
        return None
