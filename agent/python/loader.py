"""Loads the Python package that libcutap.so holds, under a private name and without touching sys.path.

entry.cc runs this in any Python, with or without cutap installed, mostly in the middle of `import torch`.
"""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

PACKAGE = "_cutap_embedded"


class EmbeddedPackage:
    """Finder and loader. The package's own __init__.py is not run: the program did not ask for that API."""

    def __init__(self, sources: dict[str, bytes]) -> None:
        self._sources = {f"{PACKAGE}.{name}": source for name, source in sources.items()}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != PACKAGE and name not in self._sources:
            return None
        return ModuleSpec(name, self, is_package=name == PACKAGE)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ != PACKAGE:
            code = compile(self._sources[module.__name__], f"<{module.__name__}>", "exec", dont_inherit=True)
            exec(code, vars(module))


def load(sources: dict[str, bytes]) -> None:
    if PACKAGE not in sys.modules:
        sys.meta_path.append(EmbeddedPackage(sources))
        import_module(PACKAGE + "._bootstrap").install()
