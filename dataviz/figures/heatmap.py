"""The coverage heatmap: shard by row, coloured by what became of each example."""

from typing import Any

from dataviz.analysis.coverage_grid import FATES, Cell, Grid, Line
from dataviz.analysis.wording import shorten
from dataviz.figures.style import FATE_LOOKS, Figure, lanes_layout, text, whole_ticks


def heatmap(grid: Grid, side: int) -> Figure:
    cells, size = grid.cells[side], grid.rows_per_cell
    z: list[list[int | None]] = [[None] * grid.columns for _ in grid.lines]
    hover = [[""] * grid.columns for _ in grid.lines]
    for cell in cells:
        z[cell.line][cell.column] = FATES.index(_fate(cell))
        hover[cell.line][cell.column] = _hover(cell, grid.lines[cell.line], size)
    gap = 2 if grid.labelled else 1
    tiles = {
        "type": "heatmap",
        "z": z,
        "x0": (size - 1) / 2,
        "dx": size,
        "zmin": -0.5,
        "zmax": len(FATES) - 0.5,
        "colorscale": [
            [(n + edge) / len(FATES), FATE_LOOKS[fate].fill] for n, fate in enumerate(FATES) for edge in (0, 1)
        ],
        "showscale": False,
        "xgap": gap if grid.labelled else 0,
        "ygap": gap,
        "hovertext": hover,
        "hoverinfo": "text",
        "hoverongaps": False,
    }
    title = "row" if grid.by_row else "example, in order of id"
    if any(line.first_row for line in grid.lines):
        title += ", from the start of the line"
    x_axis = {
        "title": {"text": title + (f" ({size:,} a cell)" if size > 1 else ""), "standoff": 6},
        "range": [-0.5, grid.columns * size - 0.5],
        "dtick": whole_ticks(grid.columns * size),
    }
    labels = [f"from {line.first_row:,}" if line.first_row else line.label for line in grid.lines]
    layout = lanes_layout(labels, 32 if grid.labelled else 18, x_axis)
    if not cells:
        layout["annotations"] = [{"text": "no examples", "xref": "paper", "yref": "paper", "showarrow": False}]
    return {"data": [tiles, _lettering(grid, cells)], "layout": layout}


def fates_shown(grid: Grid) -> list[str]:
    present = {_fate(cell) for cells in grid.cells for cell in cells} | {"once", "dropped", "repeated"}
    return [fate for fate in FATE_LOOKS if fate in present]


def _fate(cell: Cell) -> str:
    return next(iter(cell.counts))


def _mark(cell: Cell) -> str:
    return f"×{cell.times}" if _fate(cell) in ("repeated", "resampled") else FATE_LOOKS[_fate(cell)].mark


def _lettering(grid: Grid, cells: list[Cell]) -> dict[str, Any]:
    if grid.labelled:
        width = max(5, 64 // grid.columns)
        words = ["<br>".join(filter(None, [text(shorten(c.id or "", width)), _mark(c)])) for c in cells]
    else:
        cells = [cell for cell in cells if _fate(cell) in ("dropped", "repeated", "unexpected")]
        words = [FATE_LOOKS[_fate(cell)].mark[-1] for cell in cells]
    size = grid.rows_per_cell
    return {
        "type": "scatter",
        "mode": "text",
        "x": [cell.column * size + (size - 1) / 2 for cell in cells],
        "y": [cell.line for cell in cells],
        "text": words,
        "textfont": {"color": [FATE_LOOKS[_fate(cell)].ink for cell in cells], "size": 10.5 if grid.labelled else 7},
        "hoverinfo": "skip",
    }


def _hover(cell: Cell, line: Line, size: int) -> str:
    row, place = line.first_row + cell.column * size, text(line.label, 60)
    if sum(cell.counts.values()) == 1 == size:
        times = f" ({cell.times} times)" if cell.times > 1 else ""
        name = f"<b>{text(cell.id, 80)}</b>: " if cell.id else ""
        return f"{name}{FATE_LOOKS[_fate(cell)].name}{times}<br>{place}, row {row:,}"
    counts = ", ".join(f"{examples:,} {FATE_LOOKS[fate].name}" for fate, examples in cell.counts.items())
    example = f" (first: {text(cell.id, 40)})" if cell.id and _fate(cell) != "once" else ""
    return f"{counts}{example}<br>{place}, from row {row:,}"
