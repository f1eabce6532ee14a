"""One loader's part of a run, as tables in a schema of its own.

- `shards`: shard, source, name, rows, first
- `frames`: a fetch, discard or naming, with its epoch, rank and worker; and its step if it was delivered
- `examples`: the rows of those frames, each with its id and its place (shard and row, in one number)
- `delivered`: the examples that reached the training loop
"""

from typing import Any, Literal

import pyarrow as pa

from dataviz.analysis.database import Database
from dataviz.analysis.expected import Expected
from dataviz.analysis.ids import SQL_TYPES, common_type, from_sql, id_as
from dataviz.analysis.run import Pass, Run
from dataviz.analysis.shards import merge_shards
from dataviz.errors import DatavizError
from dataviz.trace.format import Codec, Kind
from dataviz.trace.ids import Id, IdType

Identity = Literal["key", "position", "content"]

ROW_BITS = 40
ROW_MASK = (1 << ROW_BITS) - 1

_ID_TYPES: dict[int, IdType] = {Codec.TEXT: "text", Codec.BYTES: "bytes", Codec.TAGGED: "tagged"}


class LoaderTrace:
    def __init__(self, run: Run, name: str, database: Database, expected: Expected | None) -> None:
        self.run, self.name, self.db, self.expected = run, name, database, expected
        self.passes = [p for p in run.passes if p.loader == name]
        self.settings = self.passes[0].settings
        self.shards = merge_shards(run, self.passes)
        self.key_problem = self._find_key_problem()
        self._create_frames()
        self._create_shards()
        codecs = self.db.run("SELECT DISTINCT id_codec FROM frames WHERE size > 0 AND id_codec > 0")
        self._stored_types = sorted({_ID_TYPES.get(codec, "int") for (codec,) in codecs})
        self.all_placed = self._all_placed()
        self.identity = self._choose_identity()
        own_types = [self._position_type()] if self.identity == "position" else self._stored_types
        self.id_type = common_type([*own_types, *([expected.id_type] if expected and len(expected.ids) else [])])
        self._create_examples()
        if expected:
            expected.create_table(self.db, self.id_type)
            self._require_comparable_ids()

    def to_id(self, value: Any) -> Id:
        return from_sql(value, self.id_type)

    def describe(self, value: Any, place: int | None) -> str:
        """An example as a user would know it: by its id or, failing that, by where it is stored."""
        if place is not None and (value is None or self.identity == "content"):
            row = f"row {place & ROW_MASK}"
            return f"{row} of {self.shards[place >> ROW_BITS].label}" if len(self.shards) > 1 else row
        return "an example with no id" if value is None else str(self.to_id(value))

    def position_id(self) -> str:
        """SQL for the id that goes with `row` of a shard whose columns are in scope."""
        stored = self._position_type()
        value = "(id_offset + row)" if stored == "int" else "(id_prefix || (id_offset + row))"
        return id_as(stored, self.id_type, value)

    def _position_type(self) -> IdType:
        return "text" if any(shard.id_prefix for shard in self.shards) else "int"

    def _find_key_problem(self) -> str | None:
        iterators = {(p.rank, p.iterator) for p in self.passes}
        for rank, log in self.run.ranks.items():
            for problem in log.problems:
                if problem["topic"] == "key" and (rank, problem["iterator"]) in iterators:
                    return str(problem["message"])
        return None

    def _create_frames(self) -> None:
        passes = {name: [getattr(p, name) for p in self.passes] for name in ("rank", "iterator", "round", "epoch")}
        # A full join: a delivery whose fetch is lost still counts as a step.
        self.db.run(
            f"""
            CREATE TABLE frames AS
            WITH f AS (FROM raw.fetched JOIN passes USING (rank, iterator, round)),
                 r AS (SELECT *, {Kind.FETCHED:d} AS kind FROM raw.received JOIN passes USING (rank, iterator, round))
            SELECT frame, kind, epoch::INT AS epoch, rank, worker, step, size, id_codec,
                   CASE kind WHEN {Kind.DISCARDED:d} THEN number END AS stage,
                   f.started AS fetch_started, f.started + f.took AS fetch_ended,
                   r.started AS wait_started, r.started + r.took AS delivered_at
            FROM f FULL JOIN r USING (epoch, rank, worker, kind, number)
            """,
            passes=pa.table(passes),
        )
        by_place: dict[tuple[int, int], Pass] = {(p.epoch, p.rank): p for p in self.passes}
        counts = "SELECT epoch, rank, count(step), count(*) - count(frame) FROM frames GROUP BY ALL"
        for epoch, rank, steps, orphans in self.db.run(counts):
            by_place[epoch, rank].steps = steps
            if orphans and self.run.ranks[rank].sound:
                self.run.ranks[rank].damage.append(f"{orphans} batches of rank {rank} are in no worker's log")

    def _create_shards(self) -> None:
        columns = {
            "shard": pa.array([shard.number for shard in self.shards], pa.int64()),
            "run_shard": pa.array([self.run.shards.get(shard.key) for shard in self.shards], pa.int32()),
        }
        for names, arrow_type in [("source name id_prefix", pa.string()), ("rows first id_offset", pa.int64())]:
            columns |= {n: pa.array([getattr(s, n) for s in self.shards], arrow_type) for n in names.split()}
        self.db.run("CREATE TABLE shards AS FROM given", given=pa.table(columns))

    def _rows(self, id_type: IdType | None) -> str:
        """SQL for the rows of this loader's frames; with their ids as `id_type`, if that is given."""
        selects = [f"SELECT frame, slot, shard, row, NULL::{SQL_TYPES[id_type or 'int']} AS id FROM raw.rows_none"]
        for stored in self._stored_types:
            value = id_as(stored, id_type) if id_type else "NULL"
            selects.append(f"SELECT frame, slot, shard, row, {value} AS id FROM raw.rows_{stored}")
        return f"""
            (SELECT frame, slot, shard AS run_shard, row, id AS stored_id FROM ({" UNION ALL ".join(selects)}))
            JOIN frames USING (frame) LEFT JOIN shards USING (run_shard)"""

    def _all_placed(self) -> bool:
        unplaced = f"FROM {self._rows(None)} WHERE step IS NOT NULL AND (shard IS NULL OR row < 0)"
        return bool(self.shards) and not self.db.value(f"SELECT EXISTS ({unplaced})")

    def _choose_identity(self) -> Identity:
        if self.run.key is not None and not self.key_problem:
            return "key"
        return "position" if self.all_placed and self.settings.positions else "content"

    def _create_examples(self) -> None:
        by_position = self.identity == "position"
        self.db.run(
            f"""
            CREATE VIEW examples AS
            SELECT kind, stage, epoch, rank, worker, step, slot, shard,
                   CASE WHEN row >= 0 THEN (shard << {ROW_BITS}) + row END AS place,
                   {f"CASE WHEN row >= 0 THEN {self.position_id()} END" if by_position else "stored_id"} AS id
            FROM {self._rows(None if by_position else self.id_type)};
            CREATE VIEW delivered AS
            SELECT epoch, rank, worker, step, slot, shard, place, id FROM examples WHERE step IS NOT NULL
            """
        )

    def _require_comparable_ids(self) -> None:
        """If not one id is expected, the two sides name examples differently, and all would look lost."""
        if self.key_problem:
            raise DatavizError(f"expected cannot be checked. {self.key_problem}")
        got = self.db.run("SELECT id FROM delivered WHERE id IS NOT NULL LIMIT 1")
        due = self.db.run("SELECT id FROM expected ORDER BY ordinal LIMIT 1")
        if not got or not due or self.db.value("SELECT EXISTS (FROM delivered SEMI JOIN expected USING (id))"):
            return
        got_id, due_id = self.to_id(got[0][0]), self.to_id(due[0][0])
        if self.identity != "key":
            raise DatavizError(
                f"expected holds ids such as {due_id!r}, but with no key examples are told apart by "
                f'{self.identity}. Pass key=, such as key="id", to say where an example holds its id.'
            )
        if type(got_id) is not type(due_id):
            raise DatavizError(
                f"expected holds ids such as {due_id!r}, but key={self.run.key} gives ids such as {got_id!r}. "
                "Give both the same type."
            )
