"""Which modules a pattern means."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable, Sequence

# What torch.compile, FSDP and activation checkpointing add to a module's name when they wrap it.
_WRAPPERS = {"_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}


def split_patterns(patterns: str | Iterable[str]) -> list[str]:
    texts = [patterns] if isinstance(patterns, str) else patterns
    stripped = (pattern.strip() for text in texts for pattern in text.split(","))
    return list(dict.fromkeys(pattern for pattern in stripped if pattern))


def unwrapped_name(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def matches(pattern: str, name: str, class_name: str) -> bool:
    """Whether the glob matches the class's name or the last dotted parts of the module's.

    `*` stays within one part, and a part `**` stands for any number of them.
    """
    if fnmatch.fnmatchcase(class_name, pattern):
        return True
    return bool(name) and _ends_with(name.split("."), unwrapped_name(pattern).split("."))


def _ends_with(parts: Sequence[str], globs: Sequence[str]) -> bool:
    # Every position in `parts` at which the globs so far can have ended.
    ends = set(range(len(parts)))
    for glob in globs:
        if glob == "**":
            ends = set(range(min(ends), len(parts) + 1))
        else:
            ends = {end + 1 for end in ends if end < len(parts) and fnmatch.fnmatchcase(parts[end], glob)}
        if not ends:
            return False
    return len(parts) in ends
