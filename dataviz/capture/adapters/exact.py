"""ExactLoader. It is judged like any other: this only reports what it was asked for and says it will drop."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dataviz.capture.adapters.base import Adapter, Shard
from dataviz.capture.journal import Journal, Origins, Stage
from dataviz.trace.writer import PassId

Ints = NDArray[np.int64]


class ExactAdapter(Adapter):
    positions_suffice = True

    def __init__(self, source: Any, plan: Any, shuffle: bool) -> None:
        self._sizes: list[list[int]] = source._shard_sizes()
        self._remainders = source._remainders()
        self._settings = {
            "dataset": "ExactLoader",
            "sampler": "ExactLoader",
            "origins": "exact",
            "positions": "global",
            "batch_size": plan.global_batch_size // plan.world_size,
            "drop_last": plan.tail == "drop",
            "pads": "declared" if plan.tail == "pad" else None,
            "shuffle": shuffle,
            "replacement": source._oversampled,
            "steps": plan.steps,
        }
        self._tokens = [(part, str(n)) for part, sizes in enumerate(self._sizes) for n in range(len(sizes))]
        self._shard_starts = np.cumsum([0, *(size for sizes in self._sizes for size in sizes)])
        self._part_starts = np.cumsum([0, *map(sum, self._sizes)])

    def catalog(self, dataset: Any) -> list[list[Shard]]:
        return [[Shard(token=str(n), name=None, rows=rows) for n, rows in enumerate(sizes)] for sizes in self._sizes]

    def refine(self, settings: dict[str, Any]) -> dict[str, Any]:
        return {**settings, **self._settings}

    def declare(self, journal: Journal, pass_id: PassId) -> None:
        for remainder in self._remainders:
            size, rows = remainder.batch_size, np.array(remainder.rows)
            stage = Stage(f"map(batch_size={size}, drop_last_batch=True)", "map-tail", size, depth=1)
            journal.discard(pass_id, stage, len(rows), self._place(journal, remainder.part, rows))

    def start(self, dataset: Any, journal: Journal, pass_id: PassId) -> None:
        self._source, self._journal = dataset.source, journal

    def origins(self, index: Any, batched: bool) -> Origins:
        return self._place(self._journal, *self._source._locate(np.array(index)))

    def undropped(self, dataset: Any, journal: Journal) -> Iterator[tuple[list[Any], Origins]]:
        if not self._remainders:
            return
        whole = dataset.source._with_remainders()
        parts, rows = whole._locate(np.arange(whole._size))
        for remainder in self._remainders:
            indices = np.flatnonzero((parts == remainder.part) & np.isin(rows, remainder.rows))
            yield whole._read(indices.tolist()), self._place(journal, remainder.part, rows[indices])

    def _place(self, journal: Journal, parts: Ints | int, rows: Ints) -> Origins:
        offsets = self._part_starts[parts] + rows
        shards = np.searchsorted(self._shard_starts, offsets, side="right") - 1
        numbers = {shard: journal.shard(*self._tokens[shard]) for shard in set(shards.tolist())}
        return [numbers[shard] for shard in shards.tolist()], (offsets - self._shard_starts[shards]).tolist()
