"""Sources know their length before they are read, which is what lets every decision be global."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from dataviz.loader.checks import whole_number
from dataviz.loader.permutation import Ints, Seed, permute

_CACHED_ROWS = 65_536


@dataclass(frozen=True)
class Remainder:
    """The rows that a `map(drop_last_batch=True)` leaves out of one part."""

    part: int
    rows: range
    batch_size: int


class Source(ABC):
    """Rows for an ExactLoader. Make one with `dv.source` or `dv.mix`.

    An epoch's *positions* are drawn to *indices*, and indices are read. A source is made of *parts*: the
    datasets that the user passed in.
    """

    @abstractmethod
    def __len__(self) -> int:
        """The number of examples in an epoch."""

    def map(
        self,
        function: Callable[[Any], Any],
        *,
        batched: bool = False,
        batch_size: int = 1000,
        drop_last_batch: bool = False,
    ) -> "Source":
        """Transform rows as they are read, in the workers.

        `function` takes a row and returns the new row. With `batched=True` it takes a dict of lists and
        returns the columns to add or replace, each as long. Batches are cut from the whole source, so they
        and the remainder that `drop_last_batch` drops are the same for any ranks, workers and shards.

        >>> import dataviz as dv
        >>> len(dv.source([{"n": n} for n in range(24)]).map(dict, batched=True, batch_size=10,
        ...                                                  drop_last_batch=True))
        20
        """
        if batched:
            return _MappedByBatch(self, function, whole_number("batch_size", batch_size, 1), drop_last_batch)
        if drop_last_batch:
            raise ValueError("drop_last_batch=True needs batched=True.")
        return _MappedByRow(self, function)

    @property
    def _size(self) -> int:
        """The number of indices. An epoch is longer where rows are oversampled."""
        return len(self)

    @property
    def _oversampled(self) -> bool:
        return False

    def _draw(self, positions: Ints, epoch: int, seed: Seed | None) -> Ints:
        """`seed` is None for no shuffle."""
        return positions if seed is None else permute(positions, len(self), (*seed, epoch))

    @abstractmethod
    def _read(self, indices: list[int]) -> list[Any]: ...

    @abstractmethod
    def _shard_sizes(self) -> list[list[int]]:
        """For each part, the rows in each of its shards."""

    def _locate(self, indices: Ints) -> tuple[Ints, Ints]:
        """Each index's part, and its row in that part."""
        return np.zeros_like(indices), indices

    def _remainders(self) -> list[Remainder]:
        return []

    def _with_remainders(self) -> "Source":
        """The same source, had nothing been dropped."""
        return self


class Indexed(Source):
    def __init__(self, dataset: Any, shard_sizes: list[int] | None = None) -> None:
        self._dataset = dataset
        self._sizes = shard_sizes or [len(dataset)]
        self._length = sum(self._sizes)

    def __len__(self) -> int:
        return self._length

    def _read(self, indices: list[int]) -> list[Any]:
        read_many = getattr(self._dataset, "__getitems__", None)
        return read_many(indices) if read_many else [self._dataset[index] for index in indices]

    def _shard_sizes(self) -> list[list[int]]:
        return [self._sizes]


class _Mapped(Source):
    def __init__(self, rows: Source, function: Callable[[Any], Any]) -> None:
        self._rows, self._function = rows, function

    def __len__(self) -> int:
        return len(self._rows)

    def _shard_sizes(self) -> list[list[int]]:
        return self._rows._shard_sizes()

    def _remainders(self) -> list[Remainder]:
        return self._rows._remainders()


class _MappedByRow(_Mapped):
    def _read(self, indices: list[int]) -> list[Any]:
        # A copy, since functions that edit their row in place are common, and the next epoch reads it again.
        return [self._function(_own_copy(row)) for row in self._rows._read(indices)]

    def _with_remainders(self) -> Source:
        return _MappedByRow(self._rows._with_remainders(), self._function)


class _MappedByBatch(_Mapped):
    def __init__(self, rows: Source, function: Callable[[Any], Any], batch_size: int, drop: bool) -> None:
        super().__init__(rows, function)
        self._batch_size = batch_size
        self._length = len(rows) - (len(rows) % batch_size if drop else 0)
        self._cache: dict[int, list[dict[str, Any]]] = {}

    def __len__(self) -> int:
        return self._length

    def _read(self, indices: list[int]) -> list[Any]:
        size = self._batch_size
        return [dict(self._batch(index // size)[index % size]) for index in indices]

    def _remainders(self) -> list[Remainder]:
        own = Remainder(0, range(len(self), len(self._rows)), self._batch_size)
        return [*self._rows._remainders(), *([own] if own.rows else [])]

    def _with_remainders(self) -> Source:
        return _MappedByBatch(self._rows._with_remainders(), self._function, self._batch_size, drop=False)

    def _batch(self, number: int) -> list[dict[str, Any]]:
        if number not in self._cache:
            if len(self._cache) * self._batch_size >= _CACHED_ROWS:
                del self._cache[next(iter(self._cache))]
            start = number * self._batch_size
            indices = range(start, min(start + self._batch_size, len(self)))
            self._cache[number] = self._transform(self._rows._read(list(indices)))
        return self._cache[number]

    def _transform(self, rows: list[Any]) -> list[dict[str, Any]]:
        if not isinstance(rows[0], Mapping):
            raise TypeError(
                f"map(batched=True) needs rows that are dicts, not {type(rows[0]).__name__}. "
                "Map them to dicts by row first."
            )
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        columns = {**columns, **self._function(columns)}
        for name, values in columns.items():
            if len(values) != len(rows):
                raise ValueError(
                    f"The function given to map(batched=True) turned {len(rows)} rows into {len(values)} "
                    f"in column {name!r}. ExactLoader counts rows first, so a map must keep their number: "
                    "pack or filter the data before it becomes a source."
                )
        return [{name: values[n] for name, values in columns.items()} for n in range(len(rows))]


def _own_copy(row: Any) -> Any:
    return copy(row) if isinstance(row, dict | list) else row
