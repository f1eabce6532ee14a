"""One epoch of one loader: its totals, and the ledger that rules read and claim entries from."""

from collections import Counter
from dataclasses import dataclass
from itertools import count
from typing import Any

from dataviz.analysis import wording
from dataviz.analysis.loader_trace import LoaderTrace
from dataviz.analysis.scope import Scope
from dataviz.analysis.shards import Shard
from dataviz.trace.ids import Id

SAMPLE = 100


@dataclass(frozen=True)
class Claim:
    """The ledger entries that a finding accounts for."""

    examples: int
    ids: list[Id]  # the first few
    named: str  # the first few, for a sentence

    @property
    def evidence(self) -> dict[str, Any]:
        return {"examples": self.examples, "ids": self.ids}


class Epoch:
    def __init__(self, loader: LoaderTrace, scope: Scope) -> None:
        self.loader, self.scope = loader, scope
        self.number, self.complete = scope.epoch, scope.complete
        self.settings = scope.passes[0].settings
        self.steps = {p.rank: p.steps for p in scope.passes}
        self.states = Counter[str](dict(self.run("SELECT state, count(*) FROM ledger WHERE epoch = $epoch GROUP BY 1")))
        if any(p.settings.relayed for p in scope.passes):
            counting = "SELECT count(*) FROM delivered WHERE epoch = $epoch"
        else:  # the same, without touching the examples
            counting = "SELECT coalesce(sum(size), 0) FROM frames WHERE epoch = $epoch AND step IS NOT NULL"
        self.delivered: int = self.value(counting)
        self._claims = count()

    @property
    def due(self) -> int | None:
        """How many examples should arrive, if that is known."""
        return None if self.scope.universe is None else self.scope.universe - self.states["filtered"]

    @property
    def arrived(self) -> int:
        """How many distinct examples did."""
        return self.states["once"] + self.states["repeated"] + self.states["unexpected"]

    @property
    def hides_losses(self) -> bool:
        """Rows that were all read but gave fewer ids than rows hide ids that nobody has seen."""
        accounted = self.states["once"] + self.states["repeated"] + self.states["dropped"]
        return self.complete and self.due is not None and self.due > accounted

    @property
    def losses_known(self) -> bool:
        return self.complete and self.due is not None and not self.hides_losses

    @property
    def shards(self) -> list[Shard]:
        """Those to show."""
        return self.loader.labelled + self.scope.shards

    @property
    def global_batch_size(self) -> int:
        return (self.settings.batch_size or 1) * len(self.steps)

    def run(self, sql: str, **inputs: Any) -> list[tuple[Any, ...]]:
        """Query the loader's tables, with `$epoch` bound."""
        return self.loader.db.run(sql, epoch=self.number, **inputs)

    def value(self, sql: str, **inputs: Any) -> Any:
        return self.run(sql, **inputs)[0][0]

    def unclaimed(self, state: str) -> int:
        if not self.states[state]:
            return 0
        sql = "SELECT count(*) FROM ledger WHERE epoch = $epoch AND cause IS NULL AND state = $state"
        return int(self.value(sql, state=state))

    def claim(self, where: str, *, intended: bool = False, **inputs: Any) -> Claim:
        """Account for the entries that match and have no cause yet, so that no later rule reports them."""
        cause = next(self._claims)
        self.run(
            f"""UPDATE ledger SET cause = $cause, intended = $intended
                WHERE epoch = $epoch AND cause IS NULL AND ({where})""",
            cause=cause,
            intended=intended,
            **inputs,
        )
        mine = "FROM ledger WHERE epoch = $epoch AND cause = $cause"
        examples = self.value(f"SELECT count(*) {mine}", cause=cause)
        first = self.run(f"SELECT id, place {mine} ORDER BY place, ordinal, id LIMIT {SAMPLE}", cause=cause)
        ids = [self.loader.to_id(value) for value, _ in first if value is not None]
        named = wording.some([self.loader.describe(*entry) for entry in first], examples)
        return Claim(examples, ids, named)

    def share(self, examples: int) -> str:
        """ "8 of 48 examples", or "8 examples" where the total is unknown."""
        if self.due is None:
            return wording.count(examples, "example")
        return f"{examples:,} of {wording.count(self.due, 'example')}"

    def never_arrive(self, examples: int) -> str:
        return f"{self.share(examples)} never {wording.verb(examples, 'arrives', 'arrive')}"

    def repeat(self, examples: int) -> str:
        return f"{self.share(examples)} {wording.verb(examples, 'arrives', 'arrive')} more than once"

    def reader(self, rank: int, worker: int) -> str:
        return wording.reader(rank, worker, self.loader.run.world_size)
