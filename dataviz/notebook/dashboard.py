"""Sliders above a page. Runs happen off the kernel's thread, and the newest position wins."""

import os
import threading
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any, Generic, TypeVar

import ipywidgets

from dataviz.errors import DatavizError
from dataviz.export.files import write_report
from dataviz.export.page import Page, build_page
from dataviz.export.subject import Subject
from dataviz.notebook.view import PageView, mimebundle

Result = TypeVar("Result")

_POSITIONS_KEPT = 16


@dataclass(frozen=True)
class Shown(Generic[Result]):
    result: Result
    fixed: Result | None
    subject: Subject


class Dashboard(Generic[Result]):
    """What `dv.explore` returns. Show it as a cell's last line, or drive it from code with `move`."""

    def __init__(
        self, sliders: Mapping[str, Any], run: Callable[[dict[str, Any], threading.Event], Shown[Result]]
    ) -> None:
        self._sliders, self._run = sliders, run
        self._view = PageView()
        grid = {"grid_template_columns": "repeat(auto-fill, minmax(290px, 1fr))", "overflow": "visible"}
        self._box = ipywidgets.VBox([ipywidgets.GridBox(list(sliders.values()), layout=grid), self._view])
        self._seen: dict[str, tuple[Shown[Result], Page, str]] = {}
        self._current: Shown[Result] | None = None
        self._lock = threading.RLock()  # guards all that the two threads share
        self._settled = threading.Event()
        self._cancel = threading.Event()
        self._wanted: dict[str, Any] | None = None
        self._working = False
        self._moved()
        self._wait()
        for slider in sliders.values():
            slider.observe(self._moved, "value")

    @property
    def result(self) -> Result:
        """The audit of the user's loader at the sliders' position."""
        return self._shown().result

    @property
    def fixed(self) -> Result | None:
        """The audit of the fixed loader at the same position, if there is one."""
        return self._shown().fixed

    def move(self, **values: Any) -> None:
        """Set sliders by the names of their parameters, and wait for the run."""
        for name, value in values.items():
            self._check(name, value)
        with self._lock:  # so that only the last position is run
            for name, value in values.items():
                self._sliders[name].value = value
        self._wait()

    def export(self, path: str | os.PathLike[str]) -> Path:
        """Write what is shown as a report: .html or .json."""
        return write_report(self._shown().subject, path)

    def __repr__(self) -> str:
        return repr(self._view)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        return mimebundle(self._box, repr(self))

    def _check(self, name: str, value: Any) -> None:
        if name not in self._sliders:
            raise DatavizError(f"There is no slider {name!r}. There are: {', '.join(self._sliders)}.")
        slider = self._sliders[name]
        if hasattr(slider, "options"):
            if value not in (choices := [choice for _, choice in slider.options]):
                raise DatavizError(f"{name}={value!r} is not one of the slider's choices, {choices}.")
        elif not slider.min <= value <= slider.max:
            raise DatavizError(f"{name}={value!r} is off the slider, which runs from {slider.min} to {slider.max}.")

    def _shown(self) -> Shown[Result]:
        self._wait()
        if self._current is None:
            raise DatavizError(self._view.failure)
        return self._current

    def _wait(self) -> None:
        try:
            self._settled.wait()
        except KeyboardInterrupt:
            self._cancel.set()
            raise

    def _moved(self, _: Any = None) -> None:
        with self._lock:
            values = {name: slider.value for name, slider in self._sliders.items()}
            self._cancel.set()
            self._wanted = None
            if repr(values) in self._seen:
                self._show(repr(values))
                return
            self._wanted = values
            self._settled.clear()
            self._view.show_busy("Running…")
            if not self._working:
                self._working = True
                threading.Thread(target=self._work, name="dataviz dashboard", daemon=True).start()

    def _work(self) -> None:
        while True:
            with self._lock:
                values, self._wanted = self._wanted, None
                if values is None:
                    self._working = False
                    self._settled.set()
                    return
                self._cancel = cancel = threading.Event()
            self._run_one(values, cancel)

    def _run_one(self, values: dict[str, Any], cancel: threading.Event) -> None:
        started = monotonic()
        try:
            shown = self._run(values, cancel)
            page = build_page(shown.subject)
        except Exception as error:
            with self._lock:
                if not cancel.is_set():
                    self._current = None
                    message = str(error) if isinstance(error, DatavizError) else traceback.format_exc()
                    self._view.show_failure(message, "This position failed. The sliders still work.")
            return
        with self._lock:
            self._seen[repr(values)] = (shown, page, f"Ran on real processes in {monotonic() - started:.1f} s.")
            if len(self._seen) > _POSITIONS_KEPT:
                del self._seen[next(iter(self._seen))]
            if not cancel.is_set():
                self._show(repr(values))

    def _show(self, position: str) -> None:
        self._current, page, status = self._seen[position] = self._seen.pop(position)
        self._view.show(self._current.subject, page, status)
