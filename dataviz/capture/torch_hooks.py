"""The hooks into torch's DataLoader. Its private names are used here and, for fetchers, in `fetching`."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils.data import dataloader
from torch.utils.data._utils import fetch

from dataviz.capture.delivery import DeliveryTap
from dataviz.capture.fetching import Collate, FetchTap, Ticket
from dataviz.capture.patches import PATCHES, Method
from dataviz.errors import DatavizError

# Given a loader and its collate_fn, returns what is needed to record the iterator being made, if it is to be.
Watch = Callable[[Any, Collate], tuple[Ticket, DeliveryTap] | None]

_TAP = "_dataviz_tap"
_NEEDED = [
    (dataloader, "_BaseDataLoaderIter", "_reset", 2),
    (dataloader, "_BaseDataLoaderIter", "__next__", 1),
    (dataloader, "_MultiProcessingDataLoaderIter", "_process_data", 3),
    (dataloader, "_DatasetKind", "create_fetcher", 5),
    (fetch, "_MapDatasetFetcher", "fetch", 2),
    (fetch, "_IterableDatasetFetcher", "fetch", 2),
]


def install(watch: Watch, on_unwatched: Callable[[], None]) -> None:
    for module, owner, name, arguments in _NEEDED:
        method = getattr(getattr(module, owner, None), name, None)
        if method is None or len(inspect.signature(method).parameters) < arguments:
            raise DatavizError(
                f"torch {torch.__version__} lacks the {owner}.{name} that dataviz records through. "
                "Use torch 2.7 or later, and the latest dataviz."
            )
    base = dataloader._BaseDataLoaderIter
    PATCHES.wrap(base, "__init__", partial(_init, watch))
    PATCHES.wrap(base, "_reset", partial(_reset, on_unwatched))
    PATCHES.wrap(base, "__next__", _next)
    install_in_worker()


def install_in_worker() -> None:
    PATCHES.wrap(dataloader._DatasetKind, "create_fetcher", _create_fetcher)
    PATCHES.wrap(fetch._MapDatasetFetcher, "fetch", _fetch)
    PATCHES.wrap(fetch._IterableDatasetFetcher, "fetch", _fetch)


def _init(watch: Watch, original: Method, iterator: Any, loader: Any) -> None:
    original(iterator, loader)
    if watched := watch(loader, iterator._collate_fn):
        iterator._collate_fn, vars(iterator)[_TAP] = watched
        # Found by the instance, since StatefulDataLoader's iterators define their own.
        owner = next((cls for cls in type(iterator).__mro__ if "_process_data" in vars(cls)), None)
        if owner:
            PATCHES.wrap(owner, "_process_data", _process_data)


def _reset(
    on_unwatched: Callable[[], None], original: Method, iterator: Any, loader: Any, first_iter: bool = False
) -> None:
    if not first_iter:
        tap = vars(iterator).get(_TAP)
        if tap and not tap.closed:
            tap.start_round()
        else:
            on_unwatched()
    original(iterator, loader, first_iter)


def _next(original: Method, iterator: Any) -> Any:
    tap = vars(iterator).get(_TAP)
    return tap.next(original, iterator) if tap else original(iterator)


def _process_data(original: Method, iterator: Any, data: Any, worker: int, *rest: Any) -> Any:
    if tap := vars(iterator).get(_TAP):
        tap.received_from(worker)
    return original(iterator, data, worker, *rest)


def _create_fetcher(original: Method, kind: int, dataset: Any, batched: bool, collate: Any, *rest: Any) -> Any:
    if isinstance(collate, Ticket):
        collate = collate.start_round(dataset, batched)
    return original(kind, dataset, batched, collate, *rest)


def _fetch(original: Method, fetcher: Any, index: Any) -> Any:
    tap = fetcher.collate_fn
    return tap.fetch(original, fetcher, index) if type(tap) is FetchTap else original(fetcher, index)
