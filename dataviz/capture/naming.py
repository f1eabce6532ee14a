"""Give loaders names that their user would recognise, and that all ranks agree on."""

import inspect
import weakref
from itertools import count
from typing import Any


class LoaderNames:
    def __init__(self) -> None:
        self._names: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._datasets: dict[str, Any] = {}

    def of(self, loader: Any, fallback: str) -> str:
        if loader not in self._names:
            base = _global_name(loader) or fallback
            candidates = (base if n == 1 else f"{base} #{n}" for n in count(1))
            self._names[loader] = next(name for name in candidates if self._claim(name, loader.dataset))
        return self._names[loader]

    def _claim(self, name: str, dataset: Any) -> bool:
        """A loader that is built anew each epoch, on the same dataset, keeps its name."""
        if name not in self._datasets:
            try:
                self._datasets[name] = weakref.ref(dataset)
            except TypeError:  # a list cannot be held weakly, and must not be kept alive
                self._datasets[name] = (id(dataset), len(dataset))
            return True
        held = self._datasets[name]
        return bool(held() is dataset if callable(held) else held[0] == id(dataset) and held[1] == len(dataset))


def _global_name(loader: Any) -> str | None:
    # Globals only: reading a frame's locals keeps its tensors alive.
    frame = inspect.currentframe()
    while frame:
        for name, value in list(frame.f_globals.items()):
            if value is loader and not name.startswith("_"):
                return name
        frame = frame.f_back
    return None
