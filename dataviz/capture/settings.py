"""What a loader says that it means to do. Rules read a trace against these settings."""

from collections.abc import Iterator, Sequence, Sized
from typing import Any

import numpy as np
import torch
from torch.utils import data

_SAFE_TO_MEASURE = ("torch.", "lightning.", "pytorch_lightning.")


def describe_loader(loader: Any) -> dict[str, Any]:
    settings = {
        "dataset": type(loader.dataset).__name__,
        "iterable": isinstance(loader.dataset, data.IterableDataset),
        "num_workers": loader.num_workers,
        "batch_size": loader.batch_size,
        "drop_last": loader.drop_last,
        "resumed": getattr(loader, "next_iter_state", None) is not None,
    }
    return settings if settings["iterable"] else {**settings, **_describe_sampling(loader)}


def _describe_sampling(loader: Any) -> dict[str, Any]:
    chain = list(_samplers(loader.sampler if loader.batch_sampler is None else loader.batch_sampler))
    outer, inner = chain[0], chain[-1]
    sizes = [size for sampler in chain if isinstance(size := getattr(sampler, "batch_size", None), int)]
    replacement = getattr(inner, "replacement", False) is True
    listed = (data.SubsetRandomSampler, data.WeightedRandomSampler, Sequence, np.ndarray, torch.Tensor)
    drawn_from = getattr(inner, "data_source", inner.dataset if type(inner) is data.DistributedSampler else None)
    some_rows_only = isinstance(inner, listed) or (
        isinstance(drawn_from, Sized) and drawn_from is not loader.dataset and len(drawn_from) != len(loader.dataset)
    )
    if isinstance(inner, data.RandomSampler):
        some_rows_only = some_rows_only or inner.num_samples < len(inner.data_source)
        replacement = replacement or inner.num_samples > len(inner.data_source)
    distributed = next((s for s in chain if isinstance(s, data.DistributedSampler)), None)
    pads = distributed is not None and not distributed.drop_last
    return {
        **({"resumed": True} if any(getattr(sampler, "skip_batches", 0) for sampler in chain) else {}),
        "sampler": type(inner).__name__,
        "batch_size": sizes[0] if sizes else None,
        "drop_last": any(getattr(sampler, "drop_last", False) is True for sampler in chain),
        "shuffle": isinstance(inner, data.RandomSampler) or getattr(inner, "shuffle", False) is True,
        "replacement": replacement,
        "every_row_due": not (some_rows_only or replacement),
        "pads": "sampler" if pads else "batch" if getattr(outer, "even_batches", False) is True else None,
        # Another sampler's __len__ may be slow or have effects.
        "steps": len(outer) if all(type(s).__module__.startswith(_SAFE_TO_MEASURE) for s in chain) else None,
    }


def _samplers(sampler: Any) -> Iterator[Any]:
    """A sampler, and those that it wraps."""
    while sampler is not None:
        yield sampler
        sampler = getattr(sampler, "batch_sampler", getattr(sampler, "sampler", None))
