"""Bin the ledger into a grid of shards by rows. Runs that are shown together share one grid."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from math import ceil

import pyarrow as pa

from dataviz.analysis.difference import comparable
from dataviz.analysis.epoch import Epoch
from dataviz.analysis.example_tables import ROW_BITS, ROW_MASK
from dataviz.analysis.ids import common_type, from_sql, id_as

# Worst first. A cell shows the worst that it holds, so one drop among millions stays visible.
FATES = ("dropped", "unexpected", "repeated", "left out", "resampled", "once", "not reached")

_LABELLED_COLUMNS, _COLUMNS = 13, 100
_LINES = 32
_NO_SHARD = "shard unknown"


@dataclass(frozen=True)
class Line:
    label: str
    first_row: int
    rows: int


@dataclass(frozen=True)
class Cell:
    line: int
    column: int
    counts: dict[str, int]  # by fate, worst first
    id: str | None  # of an example with the worst fate
    times: int


@dataclass(frozen=True)
class Grid:
    lines: list[Line]
    columns: int
    rows_per_cell: int
    labelled: bool  # whether cells are few enough to show their ids
    by_row: bool  # or else examples are lined up by id
    cells: list[list[Cell]]  # for each run


def coverage_grid(epochs: Sequence[Epoch]) -> Grid:
    labels = list(dict.fromkeys([*(s.label for e in epochs for s in e.shards), _NO_SHARD]))
    id_type = common_type(epoch.loader.id_type for epoch in epochs)
    first, *others = epochs
    sides = [_entries(epoch, labels, id_as(epoch.loader.id_type, id_type)) for epoch in epochs]
    tables = {f"side_{n}": epoch.loader.db.arrow(sides[n]) for n, epoch in enumerate(others, 1)}
    # An example sits where the first run stores it, so that the eye can compare cell with cell.
    selects = ["SELECT 0 AS side, * FROM side_0"] + [
        f"""SELECT {n}, o.* REPLACE (coalesce(f.lane, o.lane) AS lane, if(f.lane IS NULL, o.row, f.row) AS row,
                                     coalesce(f.ordinal, o.ordinal) AS ordinal)
            FROM side_{n} o LEFT JOIN side_0 f ON o.id = f.id AND {comparable(first, other)}"""
        for n, other in enumerate(others, 1)
    ]
    placed = f"""
        WITH side_0 AS ({sides[0]}), everything AS ({" UNION ALL ".join(selects)}), placed AS (
            FROM everything WHERE row IS NOT NULL UNION ALL
            SELECT * REPLACE (dense_rank() OVER (PARTITION BY lane ORDER BY ordinal, id) - 1 AS row)
            FROM everything WHERE row IS NULL)"""

    by_row = first.loader.all_placed and not first.loader.labelled
    extents = dict(first.run(f"{placed} SELECT lane, max(row) + 1 FROM placed GROUP BY lane", **tables))
    for shard in first.scope.shards:
        if shard.rows and by_row:
            lane = labels.index(shard.label)
            extents[lane] = max(extents.get(lane, 0), shard.rows)
    lanes = sorted(extents)
    columns, per_cell, labelled = _geometry([extents[lane] for lane in lanes])
    lines, first_lines = _lines([(labels[lane], extents[lane]) for lane in lanes], columns * per_cell)

    binned = first.run(
        f"""{placed} SELECT side, line + row // {columns * per_cell:d}, row // {per_cell:d} % {columns:d},
                            histogram(fate), arg_min(id, (fate, row)), max(times)
            FROM placed JOIN lanes USING (lane) GROUP BY ALL""",
        lanes=pa.table({"lane": pa.array(lanes, pa.int64()), "line": pa.array(first_lines, pa.int64())}),
        **tables,
    )
    cells: list[list[Cell]] = [[] for _ in epochs]
    for side, line, column, fates, value, times in sorted(binned, key=lambda row: row[:3]):
        shown = _is_small(value) if epochs[side].loader.identity == "content" else value is not None
        counts = {FATES[fate]: fates[fate] for fate in sorted(fates)}
        cells[side].append(Cell(line, column, counts, str(from_sql(value, id_type)) if shown else None, times))
    for epoch, own in zip(epochs, cells, strict=True):
        if not epoch.complete:
            own += _unreached(lines, per_cell, own)
    return Grid(lines, columns, per_cell, labelled, by_row, cells)


def round_numbers() -> Iterator[int]:
    return (digit * 10**power for power in count() for digit in (1, 2, 5))


def fate_counts(epoch: Epoch) -> dict[str, int]:
    counts = dict(epoch.run(f"SELECT {_FATE}, count(*) FROM ledger WHERE epoch = $epoch GROUP BY ALL"))
    return {fate: counts.get(number, 0) for number, fate in enumerate(FATES)}


_FATE = f"""CASE WHEN state = 'filtered' OR (state = 'dropped' AND intended) THEN {FATES.index("left out")}
                 WHEN state = 'repeated' AND intended THEN {FATES.index("resampled")}
                 ELSE list_position({list(FATES)}, state::VARCHAR) - 1 END"""


def _entries(epoch: Epoch, labels: list[str], id_sql: str) -> str:
    lane_of = {label: lane for lane, label in enumerate(labels)}
    lanes = [lane_of.get(shard.label, len(labels) - 1) for shard in epoch.loader.shards]
    shard = f"coalesce(shard, place >> {ROW_BITS})"
    return f"""SELECT coalesce(({lanes}::BIGINT[])[1 + {shard}], {len(labels) - 1}) AS lane,
                      CASE {shard} WHEN place >> {ROW_BITS} THEN place & {ROW_MASK} END AS row,
                      ordinal, {id_sql} AS id, {_FATE} AS fate, times
               FROM ledger WHERE epoch = {epoch.number:d}"""


def _is_small(value: object) -> bool:
    """By content, a whole number is its own id; a hash would tell the reader nothing."""
    return isinstance(value, int) and abs(value) < 10**9


def _geometry(extents: list[int]) -> tuple[int, int, bool]:
    """Columns, rows in a cell, and whether ids fit. A long shard wraps onto further lines."""
    longest = max(extents, default=1)
    wraps = ceil(longest / _LABELLED_COLUMNS)
    columns = ceil(longest / wraps) if wraps <= 2 else 10
    if sum(ceil(rows / columns) for rows in extents) <= _LINES:
        return columns, 1, True
    per_cell = next(
        size
        for size in round_numbers()
        if longest <= _COLUMNS * size or sum(ceil(rows / (_COLUMNS * size)) for rows in extents) <= _LINES // 2
    )
    return min(_COLUMNS, ceil(longest / per_cell)), per_cell, False


def _lines(shards: list[tuple[str, int]], width: int) -> tuple[list[Line], list[int]]:
    """The lines, and each shard's first. Where shards are too many, neighbours share a line."""
    lines: list[Line] = []
    first_lines: list[int] = []
    together = max(1, ceil(len(shards) / _LINES))
    for start in range(0, len(shards), together):
        group = shards[start : start + together]
        label = group[0][0] if len(group) == 1 else f"{group[0][0]} +{len(group) - 1}"
        rows = max(size for _, size in group)
        first_lines += [len(lines)] * len(group)
        lines += [Line(label, row, min(width, rows - row)) for row in range(0, rows, width)]
    return lines, first_lines


def _unreached(lines: list[Line], per_cell: int, cells: list[Cell]) -> list[Cell]:
    filled = {(cell.line, cell.column) for cell in cells}
    return [
        Cell(number, column, {"not reached": min(per_cell, line.rows - column * per_cell)}, None, 0)
        for number, line in enumerate(lines)
        for column in range(ceil(line.rows / per_cell))
        if (number, column) not in filled
    ]
