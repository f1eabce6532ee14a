"""Settle what became of each example in each epoch.

- `ledger`: epoch, id, place, ordinal (in `expected`), times, state, and the stage that discarded it. `id` is
  null for a row that was lost before it had one. Rules fill in `cause` and `intended`.
- `losses`: each discard of an example that did not arrive by another way, with its rank and worker.

An epoch that did not finish has entries only for what arrived or was discarded: the rest was not reached.
"""

import pyarrow as pa

from dataviz.analysis.example_tables import ROW_BITS, ROW_MASK
from dataviz.analysis.loader_trace import LoaderTrace
from dataviz.analysis.scope import Scope
from dataviz.trace.format import Kind

_CREATE_STATES = "CREATE TYPE state AS ENUM ('once', 'repeated', 'unexpected', 'dropped', 'filtered')"
_POSITION = f"first + (place & {ROW_MASK})"
_WITH_SHARDS = f"JOIN shards ON shards.shard = place >> {ROW_BITS}"


def enter_arrivals(loader: LoaderTrace) -> dict[int, int]:
    """Open the ledger, and return each epoch's number of distinct ids."""
    loader.db.run(
        f"""
        {_CREATE_STATES};
        CREATE TABLE ledger AS
        SELECT epoch, id, min(place) AS place, min(shard)::INT AS shard, NULL::BIGINT AS ordinal, count(*) AS times,
               (CASE count(*) WHEN 1 THEN 'once' ELSE 'repeated' END)::state AS state,
               NULL::INT AS stage, NULL::INT AS cause, false AS intended
        FROM delivered WHERE id IS NOT NULL GROUP BY epoch, id
        """
    )
    return dict(loader.db.run("SELECT epoch, count(*) FROM ledger GROUP BY epoch"))


def enter_losses(loader: LoaderTrace, scopes: list[Scope]) -> bool:
    """Returns whether the ids of some lost rows had to be inferred from the order of the others."""
    loader.db.run(
        f"""CREATE TABLE discards AS FROM examples
            WHERE kind = {Kind.DISCARDED:d} AND NOT list_contains($merging::INT[], stage)""",
        merging=_stages(loader, "merge"),
    )
    _find_absent_rows(loader, scopes)
    inferred = _name_absent_rows(loader)
    loader.db.run(
        """
        CREATE TABLE losses AS
        WITH named AS (
            SELECT d.* REPLACE (coalesce(d.id, absent.id) AS id) FROM discards d LEFT JOIN absent USING (epoch, place)
            WHERE d.id IS NOT NULL OR d.place IS NULL OR absent.place IS NOT NULL)
        SELECT DISTINCT epoch, stage, rank, worker, shard, place, id,
                        CASE WHEN id IS NULL AND place IS NULL THEN slot END AS slot
        FROM named ANTI JOIN ledger USING (epoch, id)
        """
    )
    if loader.expected:
        _enter_expected(loader, scopes)
    else:
        _enter_absent(loader, scopes)
    return inferred


def _find_absent_rows(loader: LoaderTrace, scopes: list[Scope]) -> None:
    sized = [scope for scope in scopes if scope.complete and scope.rows and scope.universe]
    listed = [(s.epoch, shard) for s in sized for shard in s.shards if shard.number not in s.picked]
    picked = [(s.epoch, shard << ROW_BITS, list(rows)) for s in sized for shard, rows in s.picked.items()]
    some = {
        name: pa.array([entry[n] for entry in picked], arrow_type)
        for n, (name, arrow_type) in enumerate(
            [("epoch", pa.int32()), ("start", pa.int64()), ("rows", pa.list_(pa.int64()))]
        )
    }
    due = {
        "epoch": pa.array([epoch for epoch, _ in listed], pa.int32()),
        "start": pa.array([shard.number << ROW_BITS for _, shard in listed], pa.int64()),
        "size": pa.array([shard.rows for _, shard in listed], pa.int64()),
    }
    # Rows are ticked off as bits, 32 to a word: joining them one by one takes several times as long.
    loader.db.run(
        """
        CREATE TABLE absent AS
        WITH ticked AS (SELECT epoch, place >> 5 << 5 AS word, bit_or(1::BIGINT << (place & 31)) AS bits
                        FROM delivered WHERE place IS NOT NULL GROUP BY ALL),
             words AS (SELECT epoch, start + size AS stop, unnest(range(start, stop, 32)) AS word FROM due),
             singles AS (SELECT epoch, start + unnest(rows) AS place FROM picked
                         UNION ALL SELECT epoch, place FROM discards WHERE place IS NOT NULL),
             gaps AS (SELECT epoch, word, bits, unnest(range(word, least(word + 32, stop))) AS place
                      FROM words LEFT JOIN ticked USING (epoch, word) WHERE bit_count(coalesce(bits, 0)) < 32
                      UNION ALL SELECT epoch, word, bits, place
                      FROM (SELECT *, place >> 5 << 5 AS word FROM singles)
                      LEFT JOIN ticked USING (epoch, word))
        SELECT DISTINCT epoch, place, (SELECT id FROM discards LIMIT 0) AS id
        FROM gaps WHERE (coalesce(bits, 0) >> (place - word)) & 1 = 0
        """,
        due=pa.table(due),
        picked=pa.table(some),
    )


def _name_absent_rows(loader: LoaderTrace) -> bool:
    db = loader.db
    if not db.value("SELECT count(*) FROM absent"):
        return False
    if loader.identity == "position":
        names = f"""SELECT place, {loader.position_id()} AS id
                    FROM (SELECT place, place & {ROW_MASK} AS row FROM absent) {_WITH_SHARDS}"""
    else:
        names = "SELECT place, min(id) AS id FROM examples SEMI JOIN absent USING (place) GROUP BY place"
        first_rows = f"FROM examples WHERE place & {ROW_MASK} < 4096 GROUP BY place"
        if db.value(f"SELECT EXISTS (SELECT place {first_rows} HAVING min(id) != max(id))"):
            return False  # a place's id changes, by epoch or by rank, so one sighting says nothing of another
    _fill_names(loader, names)
    if not db.value("SELECT count(*) > count(id) FROM absent") or any(s.first is None for s in loader.homes):
        return False

    # Rows that were never read have no id. Where all the others follow a known order, so do these.
    seen = f"(SELECT id, {_POSITION} AS ordinal FROM examples {_WITH_SHARDS} WHERE id IS NOT NULL)"
    unseen = f"(SELECT place, {_POSITION} AS ordinal FROM absent {_WITH_SHARDS})"
    if loader.expected and len(loader.expected.ids) == sum(shard.rows or 0 for shard in loader.homes):
        agrees = f"SELECT bool_and(s.id = expected.id) FROM {seen} s JOIN expected USING (ordinal)"
        if db.value(agrees):
            _fill_names(loader, f"SELECT place, id FROM {unseen} JOIN expected USING (ordinal)")
            return True
    if loader.id_type == "int":
        gap = "id::HUGEINT - ordinal"
        [(least, most, rows)] = db.run(f"SELECT min({gap}), max({gap}), count(*) FROM {seen}")
        if rows > 1 and least == most:
            _fill_names(loader, f"SELECT place, ordinal + {least:d} AS id FROM {unseen}")
            return True
    return False


def _fill_names(loader: LoaderTrace, names: str) -> None:
    loader.db.run(
        f"UPDATE absent SET id = names.id FROM ({names}) names WHERE absent.place = names.place AND absent.id IS NULL"
    )


def _enter_absent(loader: LoaderTrace, scopes: list[Scope]) -> None:
    """With no `expected`, what is due is every row of the shards, less those that a filter removed."""
    loader.db.run(
        """
        INSERT INTO ledger BY NAME
        WITH lost AS (
            SELECT epoch, id, place, shard, stage,
                   CASE WHEN slot IS NOT NULL THEN (stage, worker, shard, slot) END AS nth
            FROM losses
            UNION ALL BY NAME FROM absent ANTI JOIN ledger USING (epoch, id)
            -- what a wrapper took from its DataLoader and never passed on
            UNION ALL BY NAME SELECT epoch, id, place, shard
            FROM (FROM own_examples WHERE handed IS NOT NULL AND list_contains($wrapped::INT[], epoch))
            ANTI JOIN ledger USING (epoch, id))
        SELECT epoch, id, min(place) AS place, min(shard) AS shard, 0 AS times, min(stage) AS stage,
               CASE WHEN list_contains($filters::INT[], min(stage)) THEN 'filtered' ELSE 'dropped' END AS state,
               false AS intended
        FROM lost GROUP BY epoch, id, CASE WHEN id IS NULL THEN place END, nth
        """,
        filters=_stages(loader, "filter"),
        wrapped=[
            scope.epoch
            for scope in scopes
            if scope.complete and all(p.settings.relayed and not p.settings.resumed for p in scope.passes)
        ],
    )


def _enter_expected(loader: LoaderTrace, scopes: list[Scope]) -> None:
    db = loader.db
    db.run(
        """
        CREATE OR REPLACE TABLE ledger AS
        SELECT ledger.* REPLACE (expected.ordinal AS ordinal,
                                 CASE WHEN expected.id IS NULL THEN 'unexpected'::state ELSE state END AS state)
        FROM ledger LEFT JOIN expected USING (id)
        """
    )
    db.run(
        """
        INSERT INTO ledger BY NAME
        WITH lost AS (SELECT epoch, id, min(stage) AS stage, min(place) AS place FROM losses GROUP BY ALL),
             places AS (SELECT id, min(place) AS place FROM absent GROUP BY id),
             due AS (SELECT epoch, id, ordinal FROM expected, (SELECT unnest($complete::INT[]) AS epoch)
                     UNION ALL SELECT epoch, id, ordinal FROM lost JOIN expected USING (id)
                               WHERE NOT list_contains($complete::INT[], epoch))
        SELECT epoch, id, ordinal, coalesce(lost.place, places.place) AS place, stage,
               0 AS times, 'dropped' AS state, false AS intended
        FROM (FROM due ANTI JOIN ledger USING (epoch, id)) LEFT JOIN lost USING (epoch, id) LEFT JOIN places USING (id)
        """,
        complete=[scope.epoch for scope in scopes if scope.complete],
    )
    # Remainders dropped before their rows had ids explain the missing ids if the numbers tally.
    db.run(
        """
        UPDATE ledger SET stage = tally.stage
        FROM (SELECT epoch, min(stage) AS stage, count(DISTINCT place) AS size FROM losses
              WHERE id IS NULL AND list_contains($tails::INT[], stage) GROUP BY epoch) tally
             JOIN (SELECT epoch, count(*) AS size FROM ledger WHERE times = 0 AND stage IS NULL GROUP BY epoch)
             USING (epoch, size)
        WHERE ledger.epoch = tally.epoch AND times = 0 AND ledger.stage IS NULL
        """,
        tails=_stages(loader, "map-tail", "loader-tail"),
    )


def _stages(loader: LoaderTrace, *roles: str) -> list[int]:
    return [number for stage, number in loader.run.stages.items() if stage.role in roles]
