"""`dv.watch`: record an iterable that is no DataLoader."""

from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any

from dataviz.capture.fetching import FetchTap
from dataviz.capture.recorder import Recorder


def watch(batches: Iterable[Any], name: str | None = None) -> "Watched":
    """Wrap any iterable of batches, so that a recording or a dry run sees what it delivers.

    A batch is a list of examples, or something from which `key` gives a list or tensor of ids. DataLoaders
    inside it are not recorded. With no recording on, it only hands the batches on.

    >>> import dataviz as dv
    >>> dv.audit(lambda *layout: dv.watch([{"id": [1, 2]}, {"id": [2]}]), key="id").duplicated()
    {2: 2}
    """
    return Watched(batches, name or type(batches).__name__)


class Watched:
    def __init__(self, batches: Iterable[Any], name: str) -> None:
        self._batches, self._name = batches, name

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_batches"), name)

    def __len__(self) -> int:
        return len(self._batches)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Any]:
        recorder = Recorder.active
        watched = recorder.watch_by_hand(self, self._batches, self._name) if recorder else None
        if not (recorder and watched):
            yield from self._batches
            return
        ticket, deliveries = watched
        # With a position as key, a list is one collated batch, such as [inputs, ids].
        fetches = ticket.start_round(self._batches, batched=not isinstance(ticket.options.key, int))
        with recorder.paused():
            stream = iter(self._batches)

        def pull(*_: Any) -> Any:
            with recorder.paused():
                return fetches(next(stream))

        def fetch(fetcher: Any) -> Any:
            return fetches.fetch(pull, fetcher, None) if isinstance(fetches, FetchTap) else pull()

        while True:
            try:
                batch = deliveries.next(fetch, SimpleNamespace(drop_last=False))
            except StopIteration:
                return
            yield batch
