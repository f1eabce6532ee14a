"""The `dataviz` command."""

import os
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from dataviz import scenarios
from dataviz.errors import DatavizError

_TOUR = "00_tour.ipynb"
_COULD_NOT = 2

app = typer.Typer(
    help="A visual debugger for PyTorch data pipelines that lose or repeat examples.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def lab(context: typer.Context) -> None:
    """Open JupyterLab on the tour. Further options, such as --port=8889, go to JupyterLab."""
    command = [sys.executable, "-m", "jupyterlab", str(_notebooks() / _TOUR)]
    if os.geteuid() == 0:  # as in most containers, where JupyterLab would otherwise refuse to start
        command.append("--allow-root")
    # The kernel is started as `python`, which must be this one even if its environment is not activated.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    os.execve(sys.executable, [*command, *context.args], {**os.environ, "PATH": path})


@app.command()
def demo(
    scenario: Annotated[str, typer.Argument(help=f"One of: {', '.join(scenarios.NAMES)}.")] = scenarios.NAMES[0],
    output: Annotated[Path, typer.Option("--output", "-o", help="The report: .html or .json.")] = Path("report.html"),
) -> None:
    """Audit a bundled failure beside its fix, and write the report."""
    from dataviz import api  # slow to import, and --help needs none of it
    from dataviz.export.files import check_report_path

    check_report_path(output)
    chosen = scenarios.scenario(scenario)
    dashboard = api.explore(chosen.make_loader, chosen.make_fixed, key=chosen.KEY)
    written = dashboard.export(output)
    typer.echo(f"{dashboard!r}\n\nReport: {written}")


def _notebooks() -> Path:
    """A checkout's own notebooks, or else working copies of the installed ones. Edited copies are kept."""
    package = Path(__file__).parent
    if not (package / "notebooks").is_dir():
        return package.parent / "notebooks"
    copies = Path("dataviz-notebooks").absolute()
    try:
        copies.mkdir(exist_ok=True)
        for notebook in (package / "notebooks").glob("*.ipynb"):
            if not (copies / notebook.name).exists():
                shutil.copyfile(notebook, copies / notebook.name)
    except OSError as error:
        raise DatavizError(f"{copies} cannot be written ({error.strerror}). Run this in another folder.") from None
    return copies


def main() -> None:
    try:
        app(prog_name="dataviz")
    except DatavizError as error:
        typer.echo(f"dataviz: {error}", err=True)
        sys.exit(_COULD_NOT)
