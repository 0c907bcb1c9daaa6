"""Taps the models of a program that knows nothing of cutap: `cutap run --tap`.

A module's name is known only once its model is whole, and hooks added after compilation never fire. So
modules are noted as they are built, and tapped when the first of them is called or when anything is compiled.
"""

from __future__ import annotations

import functools
import threading
import weakref
from typing import Any

import torch

from . import _abi, _dynamo, _hook, _taps, _unseen
from ._imports import after_import
from ._patterns import split_patterns
from ._site import say

_FIRST_CALL = "cutap"


class _Models:
    """Modules are keyed by id, since a class may make them unhashable, and none is kept alive."""

    def __init__(self, patterns: list[str]) -> None:
        self._patterns = patterns
        self._lock = threading.RLock()
        self._changed: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._root_of: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._complained = False

        def cutap_first_call(module: Any, inputs: Any) -> None:
            if not torch.compiler.is_compiling():
                self.tap_changed()

        _dynamo.only_inline(cutap_first_call)
        _dynamo.only_inline(_Models.note)
        self._first_call = cutap_first_call

    def note(self, module: Any, *_registered: object) -> None:
        if torch.compiler.is_compiling():
            return
        hooks = vars(module).get("_forward_pre_hooks")
        if hooks is not None and not isinstance(module, _unseen.SCRIPT_MODULE):
            with self._lock:
                self._changed[id(module)] = module
                hooks[_FIRST_CALL] = self._first_call

    def tap_changed(self) -> None:
        """Never raises: it runs inside the program's own calls."""
        with self._lock:
            changed = list(self._changed.values())
            self._changed.clear()
            for module in changed:
                module._forward_pre_hooks.pop(_FIRST_CALL, None)
            try:
                for root in self._roots(changed):
                    self._tap(root)
            except Exception as error:
                if not self._complained:
                    self._complained = True
                    say(f"cannot tap a model ({type(error).__name__}: {error}); unset CUTAP_TAP to hide this")

    def _roots(self, changed: list[Any]) -> list[Any]:
        known = (self._root_of.get(id(module)) for module in changed)
        candidates = {id(module): module for module in (*changed, *known) if module is not None}
        inner = {
            id(part) for module in candidates.values() for part in module.modules() if part is not module
        }
        return [module for key, module in candidates.items() if key not in inner]

    def _tap(self, root: Any) -> None:
        for module in root.modules():
            self._root_of[id(module)] = root
        # A module keeps its first tap, and so its name, when its model is wrapped or cutap.tap() came first.
        untapped = {
            name: module
            for name, module in _taps.find_modules(root, self._patterns)[0].items()
            if not isinstance(module, _unseen.SCRIPT_MODULE)
            and not any(_unseen.is_ours(hook) for hook in module._forward_hooks.values())
        }
        _taps.attach(root, untapped, _abi.TapOptions(), None, None)


def install(patterns: str) -> None:
    """`patterns` is the text of CUTAP_TAP. Later calls, from either copy of the package, do nothing."""
    globs = split_patterns(patterns)
    if not globs or hasattr(_hook.shared, "models"):
        return
    for pattern in globs:
        _abi.functions().taps_report_pattern(_abi.encode(pattern), 0)
    models = _hook.shared.models = _Models(globs)

    torch.nn.modules.module.register_module_module_registration_hook(models.note)
    torch.nn.modules.module.register_module_parameter_registration_hook(models.note)

    # Unpickled and copied modules register nothing.
    set_state = torch.nn.Module.__setstate__

    @functools.wraps(set_state)
    def set_state_and_note(module: Any, state: Any) -> None:
        set_state(module, state)  # type: ignore[no-untyped-call]
        models.note(module)

    torch.nn.Module.__setstate__ = set_state_and_note  # type: ignore[method-assign]
    after_import("torch._dynamo.callback", lambda callback: _before_compiling(callback, models))


def _before_compiling(callback_module: Any, models: _Models) -> None:
    # A callback that is merely registered would be forgotten at torch._dynamo.reset().
    handler = getattr(callback_module, "callback_handler", None)
    if handler is None or not hasattr(handler, "run_start_callbacks"):
        return
    run_start_callbacks = handler.run_start_callbacks

    def tap_and_run(*arguments: Any) -> None:
        models.tap_changed()
        run_start_callbacks(*arguments)

    handler.run_start_callbacks = tap_and_run
