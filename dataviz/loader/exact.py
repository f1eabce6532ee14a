"""The loader: a plan of positions, dealt to an ordinary DataLoader's workers in whole batches."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from dataviz.loader import opening
from dataviz.loader.checks import whole_number
from dataviz.loader.permutation import Seed
from dataviz.loader.plan import Plan, Tail
from dataviz.loader.sources import Source

_POSITIONS_AT_ONCE = 16_384  # drawing costs by the call, not by the position


class ExactLoader:
    """Deliver every example once an epoch, with equal steps on all ranks.

    The order depends on the source, `seed` and the epoch alone: step k, read across the ranks in order, holds
    the same examples for any ranks, workers and shards. Each iteration is the next epoch.

    Args:
        source: a map-style dataset, a Hugging Face stream, or what `dv.source` or `dv.mix` returns.
        global_batch_size: examples in a step, over all ranks. Or give `batch_size`, for one rank.
        tail: a last, short step is delivered ("keep"), left out ("drop") or filled with repeats ("pad").
        rank, world_size: by default from torch.distributed, else torchrun's variables, else 0 and 1.

    The other arguments are those of torch's DataLoader.

    >>> import dataviz as dv
    >>> loader = dv.ExactLoader(range(10), global_batch_size=4, shuffle=False, rank=1, world_size=2)
    >>> [batch.tolist() for batch in loader]
    [[2, 3], [6, 7], [9]]
    """

    def __init__(
        self,
        source: Any,
        global_batch_size: int | None = None,
        *,
        batch_size: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        tail: Tail = "keep",
        num_workers: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        pin_memory: bool = False,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        multiprocessing_context: Any = None,
    ) -> None:
        rank, world_size = _layout(rank, world_size)
        if (global_batch_size is None) == (batch_size is None):
            raise ValueError("Give either global_batch_size, over all ranks, or batch_size, for one rank.")
        if batch_size is not None:
            global_batch_size = whole_number("batch_size", batch_size, 1) * world_size
        rows = opening.source(source)
        plan = Plan(len(rows), whole_number("global_batch_size", global_batch_size, 1), world_size, tail)
        self._sampler = ExactBatches(rows, plan, rank, (whole_number("seed", seed, 0),) if shuffle else None)
        self._next_epoch = 0
        self._delivered = range(0)
        self._loader = DataLoader(
            ExactRows(rows),
            batch_sampler=self._sampler,
            num_workers=num_workers,
            collate_fn=collate_fn,
            pin_memory=pin_memory,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            multiprocessing_context=multiprocessing_context,
        )

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[Any]:
        self._sampler.epoch = self._next_epoch
        self._next_epoch += 1
        return self._deliver(iter(self._loader))

    def set_epoch(self, epoch: int) -> None:
        """Make the next iteration give epoch `epoch`."""
        self._next_epoch = whole_number("epoch", epoch, 0)

    @property
    def padding(self) -> torch.Tensor:
        """For each row of the batch just delivered, whether `tail="pad"` added it."""
        return torch.arange(self._delivered.start, self._delivered.stop) >= self._sampler.plan.examples

    def _deliver(self, batches: Iterator[Any]) -> Iterator[Any]:
        for step, batch in enumerate(batches):
            self._delivered = self._sampler.plan.positions(step, self._sampler.rank)
            yield batch


class ExactRows(Dataset[Any]):
    def __init__(self, source: Source) -> None:
        self.source = source

    def __getitems__(self, indices: list[int]) -> list[Any]:
        return self.source._read(indices)


@dataclass
class ExactBatches:
    """The indices of one rank's batches."""

    source: Source
    plan: Plan
    rank: int
    seed: Seed | None
    epoch: int = 0

    def __len__(self) -> int:
        return self.plan.steps

    def __iter__(self) -> Iterator[list[int]]:
        return self._batches(self.epoch)

    def _batches(self, epoch: int) -> Iterator[list[int]]:
        plan = self.plan
        at_once = max(1, _POSITIONS_AT_ONCE * plan.world_size // plan.global_batch_size)
        for first in range(0, plan.steps, at_once):
            spans = [plan.positions(step, self.rank) for step in range(first, plan.steps)[:at_once]]
            positions = np.concatenate([np.arange(span.start, span.stop) for span in spans])
            indices = self.source._draw(positions % plan.examples, epoch, self.seed).tolist()
            for start, stop in pairwise(accumulate(map(len, spans), initial=0)):
                yield indices[start:stop]


def _layout(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if (rank is None) != (world_size is None):
        raise ValueError("Give both rank and world_size, or neither, to have them from torch.distributed.")
    if rank is None:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            rank, world_size = torch.distributed.get_rank(), torch.distributed.get_world_size()
        else:
            rank, world_size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    rank, world_size = whole_number("rank", rank, 0), whole_number("world_size", world_size, 1)
    if rank >= world_size:
        raise ValueError(f"rank={rank} must be below world_size={world_size}.")
    return rank, world_size
