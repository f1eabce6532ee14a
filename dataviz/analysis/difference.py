"""How the same epoch of two runs differs, by identity."""

from collections.abc import Callable
from typing import Any

from dataviz.analysis.epoch import Epoch
from dataviz.analysis.ids import common_type, from_sql, id_as, sort_key
from dataviz.analysis.wording import count, some
from dataviz.errors import DatavizError
from dataviz.trace.ids import Id


def comparable(a: Epoch, b: Epoch) -> bool:
    """Positions such as 7 and "part-0.parquet:7" say nothing about each other."""
    alike = a.loader.identity != "position" or a.loader.id_type == b.loader.id_type
    return a.loader.identity == b.loader.identity and alike


class Difference:
    def __init__(self, a: Epoch, b: Epoch) -> None:
        if not comparable(a, b):
            raise DatavizError(
                f"One run tells examples apart by {a.loader.identity} and the other by {b.loader.identity}, "
                "and these do not match up. Give both the same key."
            )
        self.a, self.b = a, b
        self._id_type = common_type([a.loader.id_type, b.loader.id_type])
        [(self.lost, self.gained, self.recounted)] = self._against_b(
            self._tally,
            """SELECT count(*) FILTER (b.id IS NULL), count(*) FILTER (a.id IS NULL),
                      count(*) FILTER (a.times != b.times)
               FROM a FULL JOIN b USING (id)""",
        )
        [(reordered, first_step)] = self._against_b(
            self._sequence,
            """SELECT count(*) FILTER (a.id IS DISTINCT FROM b.id),
                      min(least(a.step, b.step)) FILTER (a.id IS DISTINCT FROM b.id OR a.step != b.step)
               FROM a FULL JOIN b USING (position)""",
        )
        self.first_step: int | None = first_step
        self.same_order: bool = not reordered

    def lost_ids(self, limit: int | None = None) -> list[Id]:
        return self._only_in("a", "b", limit)

    def gained_ids(self, limit: int | None = None) -> list[Id]:
        return self._only_in("b", "a", limit)

    def sentence(self, first: str, second: str) -> str:
        """`first` and `second` are what to call the runs in mid-sentence."""
        a, b = self.a, self.b
        sentences = [self._contrast(first, second)]
        if not (a.complete and b.complete):
            sentences.append("An epoch is incomplete, so some were only not reached.")
        if a.loader.identity == "position" and {s.key for s in a.scope.shards} != {s.key for s in b.scope.shards}:
            sentences.append("That is by position, in data that may differ: pass key= to be sure.")
        return " ".join(sentences)

    def _contrast(self, first: str, second: str) -> str:
        clauses = [
            f"{count(size, 'example')} {'arrives' if size == 1 else 'arrive'} only with {name} ({some(ids(8), size)})"
            for size, ids, name in [(self.gained, self.gained_ids, second), (self.lost, self.lost_ids, first)]
            if size
        ]
        if self.recounted:
            clauses.append(f"{count(self.recounted, 'example')} in both, but not equally often")
        if clauses:
            return f"{'; '.join(clauses)}."
        if not self.same_order:
            return f"Both deliver the same examples, but their orders part at step {self.first_step:,}."
        if self.first_step is not None:
            return (
                f"Both deliver the same examples in the same order, batched differently from step {self.first_step:,}."
            )
        return "Both deliver the same examples at the same steps, in the same order."

    def _only_in(self, here: str, there: str, limit: int | None) -> list[Id]:
        sql = f"SELECT id FROM {here} ANTI JOIN {there} USING (id) ORDER BY id LIMIT $most"
        rows = self._against_b(self._tally, sql, most=limit)
        return sorted((from_sql(value, self._id_type) for (value,) in rows), key=sort_key)

    def _tally(self, epoch: Epoch) -> str:
        return f"SELECT {self._id(epoch)} AS id, times FROM ledger WHERE epoch = {epoch.number:d} AND times > 0"

    def _sequence(self, epoch: Epoch) -> str:
        """Each step, read across the ranks in order."""
        return f"""SELECT {self._id(epoch)} AS id, step, row_number() OVER (ORDER BY step, rank, slot) AS position
                   FROM delivered WHERE epoch = {epoch.number:d}"""

    def _id(self, epoch: Epoch) -> str:
        return id_as(epoch.loader.id_type, self._id_type)

    def _against_b(self, side: Callable[[Epoch], str], sql: str, **inputs: Any) -> list[tuple[Any, ...]]:
        return self.a.run(f"WITH a AS ({side(self.a)}) {sql}", b=self.b.loader.db.arrow(side(self.b)), **inputs)
