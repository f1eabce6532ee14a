"""Record batches where the training loop receives them."""

from collections.abc import Callable
from time import time_ns
from typing import Any

from dataviz.capture.fetching import Ticket
from dataviz.capture.journal import Journal
from dataviz.trace.format import NO_WORKER

# Describes the pass that is starting, or returns None if it is not to be recorded.
DescribePass = Callable[[], dict[str, Any] | None]


class DeliveryTap:
    """Follows one iterator. It holds neither the iterator nor its loader, so both die when they would."""

    def __init__(self, ticket: Ticket, journal: Journal, describe: DescribePass) -> None:
        self._ticket, self._journal, self._describe = ticket, journal, describe
        self._round = -1
        self.start_round()

    @property
    def closed(self) -> bool:
        return self._journal.closed

    def start_round(self) -> None:
        self._round += 1
        self._pass_id = (self._ticket.iterator, self._round)
        self._announced = self._recorded = False
        self._step = 0
        self._worker = NO_WORKER
        self._latest_fetch: dict[int, int] = {}

    def received_from(self, worker: int) -> None:
        """A worker's results arrive in the order it fetched them, so counting them joins the two logs."""
        self._worker = worker
        self._latest_fetch[worker] = self._latest_fetch.get(worker, -1) + 1

    def next(self, original: Callable[[Any], Any], iterator: Any) -> Any:
        if not self._announced:
            self._announce()
        if not self._recorded:
            return original(iterator)
        started = time_ns()
        try:
            batch = original(iterator)
        except StopIteration:
            self._recorded = False
            self._note("exhausted")
            raise
        except Exception as error:
            self._note("raised", error=type(error).__name__, step=self._step)
            raise
        fetch = self._latest_fetch.get(self._worker, self._ticket.latest_fetch)
        try:
            self._journal.delivery(self._pass_id, self._worker, fetch, self._step, started, time_ns())
        except Exception as error:
            self._journal.failed(error)
        self._step += 1
        return batch

    def _announce(self) -> None:
        # Not before the first batch is asked for: libraries make iterators that they never use.
        self._announced = True
        try:
            if description := self._describe():
                self._recorded = True
                self._note("pass", **description)
                self._ticket.adapter.declare(self._journal, self._pass_id)
        except Exception as error:
            self._journal.failed(error)

    def _note(self, fact: str, **fields: Any) -> None:
        try:
            self._journal.fact(fact, iterator=self._pass_id[0], round=self._round, time=time_ns(), **fields)
        except Exception as error:
            self._journal.failed(error)
