"""One adapter for each kind of dataset. A library is hooked only if the user's program has imported it."""

import sys
from typing import Any

from torch.utils.data import IterableDataset

from dataviz.capture.adapters import hf_lineage
from dataviz.capture.adapters.base import Adapter
from dataviz.capture.adapters.exact import ExactAdapter
from dataviz.capture.adapters.hf_streams import StreamAdapter
from dataviz.capture.adapters.indexed import IndexedAdapter


def install() -> None:
    hf_lineage.install()


def for_loader(loader: Any) -> Adapter:
    dataset = loader.dataset
    if _is(dataset, "dataviz.loader.exact", "ExactRows"):
        return ExactAdapter(dataset.source, loader.batch_sampler.plan, loader.batch_sampler.seed is not None)
    if _is(dataset, "datasets.iterable_dataset", "IterableDataset") and hf_lineage.install():
        return StreamAdapter(dataset)
    return Adapter() if isinstance(dataset, IterableDataset) else IndexedAdapter(dataset)


def _is(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
