"""Turn what the user has into a source."""

import os
import pickle
import sys
from array import array
from collections.abc import Iterable
from typing import Any

from torch.utils.data import IterableDataset

from dataviz.loader.sources import Indexed, Source


def source(data: Any) -> Source:
    """Wrap a map-style dataset or a Hugging Face stream, to give it `map`.

    A stream is read once, now, to count its rows, and is kept in memory.

    >>> import dataviz as dv
    >>> doubled = dv.source(range(4)).map(lambda n: 2 * n)
    >>> [batch.tolist() for batch in dv.ExactLoader(doubled, batch_size=2, shuffle=False)]
    [[0, 2], [4, 6]]
    """
    if isinstance(data, Source):
        return data
    datasets = sys.modules.get("datasets")
    if datasets and isinstance(data, datasets.IterableDataset):
        rows = _StoredRows()
        return Indexed(rows, [rows.extend(shard) for shard in _shards(data)])
    indexable = hasattr(data, "__len__") and hasattr(data, "__getitem__")
    if not indexable or isinstance(data, str | bytes | os.PathLike | IterableDataset):
        raise TypeError(
            f"A {type(data).__name__} cannot be a source. Pass a dataset with __len__ and __getitem__, "
            "or a Hugging Face Dataset or IterableDataset; datasets.load_dataset opens files as either."
        )
    return Indexed(data)


def _shards(stream: Any) -> list[Any]:
    if getattr(stream, "_distributed", None):
        raise ValueError(
            "This stream is already split by node, and ExactLoader would split it again. "
            "Pass it without split_dataset_by_node."
        )
    # Steps such as a batched map give other rows shard by shard than on the whole, so only a bare stream
    # may be read in shards.
    if hasattr(getattr(stream, "_ex_iterable", None), "kwargs"):
        return [stream.shard(stream.num_shards, index) for index in range(stream.num_shards)]
    return [stream]


class _StoredRows:
    """Pickled rows in one buffer: forked workers share it, and no reader can alter another's row."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._offsets = array("q", [0])

    def extend(self, rows: Iterable[Any]) -> int:
        before = len(self._offsets)
        for row in rows:
            self._data += pickle.dumps(row)
            self._offsets.append(len(self._data))
        return len(self._offsets) - before

    def __getitem__(self, index: int) -> Any:
        return pickle.loads(self._data[self._offsets[index] : self._offsets[index + 1]])
