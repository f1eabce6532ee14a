"""Reversible changes to other libraries' classes."""

from collections.abc import Callable
from functools import wraps
from typing import Any

Method = Callable[..., Any]


class Patches:
    def __init__(self) -> None:
        self._originals: dict[tuple[type, str], Any] = {}

    def wrap(self, owner: type, name: str, around: Method) -> None:
        """Turn calls of the method that `owner` defines into `around(original, ...)`. Repeats do nothing."""
        if (owner, name) in self._originals:
            return
        stored = self._originals[owner, name] = vars(owner)[name]
        original = getattr(owner, name)

        @wraps(original)
        def patched(*args: Any, **kwargs: Any) -> Any:
            return around(original, *args, **kwargs)

        setattr(owner, name, staticmethod(patched) if isinstance(stored, staticmethod) else patched)

    def undo(self) -> None:
        for (owner, name), stored in self._originals.items():
            setattr(owner, name, stored)
        self._originals.clear()


# Classes belong to the process, so one set of patches serves it, and a forked worker inherits it.
PATCHES = Patches()
