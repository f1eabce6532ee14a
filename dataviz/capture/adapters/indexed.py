"""Map-style datasets: one shard, whose rows are the sampler's indices."""

import operator
from typing import Any

import numpy as np
from torch.utils import data

from dataviz.capture.adapters.base import Adapter, Shard
from dataviz.capture.content import digest
from dataviz.capture.journal import NO_ORIGINS, Journal, Origins
from dataviz.trace.writer import PassId


class IndexedAdapter(Adapter):
    positions_suffice = True

    def __init__(self, dataset: Any) -> None:
        self._rows = len(dataset) if hasattr(dataset, "__len__") else None
        # Ranks may each hold a part of the data, and then equal indices are not equal examples.
        fingerprint = _fingerprint(dataset)
        self._fingerprinted = fingerprint is not None
        self._token = f"{digest((fingerprint, self._rows)):x}"

    def catalog(self, dataset: Any) -> list[list[Shard]]:
        return [[Shard(token=self._token, name=None, rows=self._rows)]]

    def refine(self, settings: dict[str, Any]) -> dict[str, Any]:
        return {**settings, "origins": "index", "positions": "global" if self._fingerprinted else "local"}

    def start(self, dataset: Any, journal: Journal, pass_id: PassId) -> None:
        self._shard = journal.shard(0, self._token)

    def origins(self, index: Any, batched: bool) -> Origins:
        if hasattr(index, "tolist"):
            index = index.tolist()
        try:
            # A list, with no batching by the loader, is a batch that the dataset reads at once.
            indices = index if batched or isinstance(index, list) else [index]
            return self._shard, list(map(operator.index, indices))
        except TypeError:  # keys of some other kind; from here on, content tells examples apart
            self.positions_suffice = False
            return NO_ORIGINS


def _fingerprint(dataset: Any) -> Any:
    """Something that differs between datasets, if it can be had without running the user's code."""
    if type(dataset) is data.Subset:
        base = _fingerprint(dataset.dataset)
        return digest((base, np.asarray(dataset.indices)))
    if type(dataset) is data.ConcatDataset:
        parts = [_fingerprint(part) for part in dataset.datasets]
        return None if None in parts else parts
    if type(dataset) in (list, tuple, range, np.ndarray, data.TensorDataset) and len(dataset):
        try:
            return digest([dataset[0], dataset[len(dataset) // 2], dataset[-1]])
        except TypeError:
            return None
    return getattr(dataset, "__dict__", {}).get("_fingerprint")  # Hugging Face's own
