"""The entry points that run, open and compare pipelines."""

import os
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dataviz.analysis.judgement import Expectations, Judgement, read_expectations
from dataviz.capture.keys import Key
from dataviz.capture.launch.dry_run import DryRun
from dataviz.capture.options import Options
from dataviz.errors import DatavizError
from dataviz.export.subject import Side, Subject
from dataviz.result import Audit, Comparison

if TYPE_CHECKING:
    from dataviz.notebook.dashboard import Dashboard

Factory = Callable[..., Any]
OnEpoch = Callable[[Any, int], Any]

_TIMEOUT = 60.0


def audit(
    make_loader: Factory,
    world_size: int = 1,
    num_workers: int = 0,
    epochs: int = 1,
    *,
    key: Key | None = None,
    shard: Key | None = None,
    source: Key | None = None,
    expected: Any = None,
    on_epoch: OnEpoch | None = None,
    path: str | os.PathLike[str] | None = None,
    max_steps: int | None = None,
    timeout: float = _TIMEOUT,
    **parameters: Any,
) -> Audit:
    """Run a pipeline on real ranks and workers, and judge the loader that `make_loader` returns.

    Args:
        make_loader: called on each rank as `make_loader(rank, world_size, num_workers, **parameters)`.
        key: where an example holds its id: a field's name, a position in a tuple, or a function.
        shard, source: likewise, where an example names its shard or source, for a hand-written dataset.
        expected: the ids that are due once an epoch. Inferred where the data's size is known.
        on_epoch: called as `on_epoch(loader, epoch)` before each epoch.
        path: keep the trace in this folder.
        max_steps: stop each epoch after this many steps, for long or endless streams.
        timeout: seconds without a batch on any rank after which the pipeline counts as hung.

    >>> import dataviz as dv
    >>> def make_loader(rank, world_size, num_workers):
    ...     return dv.ExactLoader(range(10), batch_size=2, num_workers=num_workers)
    >>> dv.audit(make_loader, world_size=2, num_workers=2)
    All 10 examples arrive exactly once.
    """
    options = Options(key, shard, source)
    run = DryRun(make_loader, world_size, num_workers, epochs, options, on_epoch, max_steps, timeout, parameters)
    return Audit(_judge(run, read_expectations(expected), path, echo=True))


def load(path: str | os.PathLike[str], expected: Any = None, *, attempt: int = -1) -> Audit:
    """Judge the trace in the folder `path`.

    Args:
        expected: the ids that are due once an epoch; for several loaders, a dict from their names to ids.
        attempt: which of the recordings in the folder, from 0. By default the latest.

    >>> import dataviz as dv, tempfile, torch
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     with dv.record(folder, key="id"):
    ...         batches = list(torch.utils.data.DataLoader([{"id": "x"}, {"id": "y"}]))
    ...     dv.load(folder, expected=["x", "y", "z"]).missing()
    ['z']
    """
    if not isinstance(path, str | os.PathLike):
        raise DatavizError(f"dv.load takes the folder of a trace, not a {type(path).__name__}.")
    return Audit(Judgement(Path(path), read_expectations(expected), attempt))


def compare(a: Audit, b: Audit, epoch: int = 0, *, loader: str | None = None) -> Comparison:
    """Say what differs between one epoch of two runs, by identity. See `Comparison` for an example."""
    for run in (a, b):
        if not isinstance(run, Audit):
            raise DatavizError(f"dv.compare takes results of dv.audit or dv.load, not a {type(run).__name__}.")
    sides = [Side("First run", "the first run", a._judgement), Side("Second run", "the second", b._judgement)]
    return Comparison(Subject(sides, [[side.judgement.coverage(loader).epoch(epoch) for side in sides]]))


def explore(
    make_loader: Factory,
    fixed: Factory | None = None,
    *,
    epochs: int = 1,
    key: Key | None = None,
    shard: Key | None = None,
    source: Key | None = None,
    expected: Any = None,
    on_epoch: OnEpoch | None = None,
    max_steps: int | None = None,
    timeout: float = _TIMEOUT,
    **parameters: Any,
) -> "Dashboard[Audit]":
    """Audit a pipeline under sliders, beside the loader that `fixed` makes.

    There are always sliders for `num_workers` and `world_size`; a number given for either is where it starts.
    Other keywords go to both factories: `(least, most)`, `(least, most, step)` or a list makes a slider, which
    starts at the factory's default, and anything else is passed as it is. `on_epoch` is for `make_loader`
    alone. The other arguments are those of `audit`.

    >>> import dataviz as dv
    >>> from torch.utils.data import DataLoader
    >>> def make_loader(rank, world_size, num_workers, batch_size=5):
    ...     return DataLoader(range(10), batch_size, num_workers=num_workers, drop_last=True)
    >>> dashboard = dv.explore(make_loader, batch_size=(1, 8))
    >>> dashboard.move(batch_size=4)
    >>> dashboard.result.missing()
    [8, 9]
    """
    # Widgets are slow to import, and scripts that only audit do not need them.
    from dataviz.notebook.controls import make_sliders
    from dataviz.notebook.dashboard import Dashboard, Shown

    due = read_expectations(expected)

    def plan(values: dict[str, Any]) -> list[DryRun]:
        rest = {name: value for name, value in values.items() if name not in ("world_size", "num_workers")}
        layout = (values["world_size"], values["num_workers"], epochs)
        factories = [(make_loader, on_epoch), *([(fixed, None)] if fixed is not None else [])]
        return [
            DryRun(make, *layout, Options(key, shard, source), hook, max_steps, timeout, rest)
            for make, hook in factories
        ]

    def run(values: dict[str, Any], cancel: threading.Event) -> Shown[Audit]:
        own, *fix = [Audit(_judge(run, due, cancel=cancel)) for run in plan(constants | values)]
        if not fix:
            return Shown(own, None, own._subject)
        return Shown(own, fix[0], Subject.beside_its_fix(own._judgement, fix[0]._judgement))

    plan({**parameters, "world_size": 1, "num_workers": 0})  # a mistake in the call is raised, not shown
    sliders, constants = make_sliders(make_loader, parameters)
    return Dashboard(sliders, run)


def _judge(
    run: DryRun,
    expected: Expectations,
    path: str | os.PathLike[str] | None = None,
    cancel: threading.Event | None = None,
    echo: bool = False,
) -> Judgement:
    with tempfile.TemporaryDirectory(prefix="dataviz-") as scratch:
        trace = Path(scratch, "trace") if path is None else Path(path).absolute()
        run.run(trace, Path(scratch), cancel, echo)
        return Judgement(trace, expected)
