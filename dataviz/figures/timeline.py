"""The timeline: a lane for each rank and worker, with each batch divided by the shards that fed it."""

from collections import Counter

from dataviz.analysis.timeline_bins import Segment, Timeline
from dataviz.analysis.wording import count
from dataviz.figures.style import Figure, lanes_layout, shard_colours, text, whole_ticks

_FILL = 0.9  # of a step's width, leaving a gap between batches


def timeline(bins: Timeline, side: int) -> Figure:
    segments, width = bins.segments[side], bins.steps_per_bin
    colours = shard_colours([group.source for group in bins.groups])
    fullest = max((max(_totals(own).values(), default=1) for own in bins.segments), default=1)
    unit = _FILL * width / fullest  # so a short batch looks short
    starts, used = [], Counter[tuple[int, int]]()
    for segment in segments:
        starts.append(segment.step - _FILL / 2 + unit * used[segment.lane, segment.step])
        used[segment.lane, segment.step] += segment.examples
    bars = {
        "type": "bar",
        "orientation": "h",
        "base": [round(start, 4) for start in starts],
        "x": [round(unit * segment.examples, 4) for segment in segments],
        "y": [segment.lane for segment in segments],
        "width": 0.74,
        "marker": {"color": [colours[segment.group] for segment in segments], "line": {"width": 0}},
        "hovertext": [_hover(bins, segment) for segment in segments],
        "hoverinfo": "text",
    }
    end = max(1, -(-bins.steps // width) * width)
    x_axis = {
        "title": {"text": "step" + (f" ({width:,} a bar)" if width > 1 else ""), "standoff": 6},
        "range": [-0.5, end - 0.5],
        "dtick": whole_ticks(end),
    }
    layout = lanes_layout(bins.lanes, 28 if len(bins.lanes) <= 8 else 18, x_axis)
    layout["barmode"] = "overlay"
    layout["annotations"] = [
        {"text": "<i>delivers nothing</i>", "xref": "paper", "x": 0, "xanchor": "left", "y": lane, "showarrow": False}
        for lane in bins.idle[side]
    ]
    return {"data": [bars], "layout": layout}


def shard_legend(bins: Timeline) -> list[tuple[str, str]]:
    """The label and colour of each group of shards that was drawn."""
    colours = shard_colours([group.source for group in bins.groups])
    drawn = sorted({segment.group for own in bins.segments for segment in own})
    return [(bins.groups[group].label, colours[group]) for group in drawn]


def _totals(segments: list[Segment]) -> Counter[tuple[int, int]]:
    totals = Counter[tuple[int, int]]()
    for segment in segments:
        totals[segment.lane, segment.step] += segment.examples
    return totals


def _hover(bins: Timeline, segment: Segment) -> str:
    when = f"from step {segment.step:,}" if bins.steps_per_bin > 1 else f"step {segment.step:,}"
    what = f"{count(segment.examples, 'example')} of {text(bins.groups[segment.group].label, 60)}"
    return "<br>".join(filter(None, [f"{bins.lanes[segment.lane]}, {when}", what, text(segment.ids, 120)]))
