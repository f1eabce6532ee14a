"""One rule a file. Each reads an epoch, claims the ledger entries that it can explain, and yields findings."""

from collections.abc import Callable, Iterator

from dataviz.analysis.epoch import Epoch
from dataviz.analysis.finding import Finding
from dataviz.analysis.rules import (
    idle_workers,
    loader_failed,
    not_split,
    padded,
    sampler_tail,
    stream_tail,
    uneven_steps,
    unexpected,
    unexplained,
    with_replacement,
)

# An entry has one cause, so the surest rules claim first.
IN_ORDER: list[Callable[[Epoch], Iterator[Finding]]] = [
    loader_failed.check,
    stream_tail.check,
    not_split.check,
    with_replacement.check,
    padded.check,
    sampler_tail.check,
    unexpected.check,
    unexplained.check,
    uneven_steps.check,
    idle_workers.check,
]
