"""A widget that shows a page, and downloads its report through the browser."""

from importlib import resources
from typing import Any

import anywidget
import traitlets

from dataviz.export.html_report import html_report, plotly_script
from dataviz.export.page import Page, asset, plain_text
from dataviz.export.subject import Subject

REPORT_NAME = "dataviz-report.html"


def _own(name: str) -> str:
    return resources.files("dataviz.notebook").joinpath(name).read_text(encoding="utf-8")


class PageView(anywidget.AnyWidget):
    _esm = asset("page.js") + _own("view.js")
    _css = asset("page.css") + _own("view.css")

    page = traitlets.Dict().tag(sync=True)
    status = traitlets.Unicode().tag(sync=True)
    failure = traitlets.Unicode().tag(sync=True)
    stale = traitlets.Bool().tag(sync=True)

    def __init__(self) -> None:
        super().__init__(layout={"width": "100%"})
        self._subject: Subject | None = None
        self.on_msg(self._answer)

    def show(self, subject: Subject, page: Page, status: str = "") -> None:
        self._subject = subject
        with self.hold_sync():
            self.page = {"html": page.html, "figures": page.figures}
            self.status, self.failure, self.stale = status, "", False

    def show_busy(self, status: str) -> None:
        with self.hold_sync():
            self.status, self.stale = status, True

    def show_failure(self, message: str, status: str) -> None:
        with self.hold_sync():
            self.status, self.failure, self.stale = status, message, True

    def __repr__(self) -> str:
        return self.failure or (plain_text(self._subject) if self._subject else "")

    def _answer(self, _: Any, message: dict[str, Any], __: Any) -> None:
        if message["ask"] == "plotly":
            self.send({"answer": "plotly"}, [plotly_script().encode()])
        elif self._subject:
            report = html_report(self._subject).encode(errors="backslashreplace")
            self.send({"answer": "report", "view": message["view"], "name": REPORT_NAME}, [report])


def mimebundle(widget: Any, text: str) -> dict[str, Any]:
    """The widget, and its verdict as text for wherever widgets cannot run."""
    view = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}
    return {"application/vnd.jupyter.widget-view+json": view, "text/plain": text}
