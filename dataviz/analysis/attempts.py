"""Sort the ranks' folders of a trace into the attempts that wrote them."""

from pathlib import Path

from dataviz.errors import DatavizError
from dataviz.trace import folder
from dataviz.trace.reader import Fact, LogReader

Attempt = list[tuple[Path, Fact]]  # each rank's folder and its first fact

_PEEK_BYTES = 1 << 16


def find_attempts(trace: Path) -> list[Attempt]:
    """Oldest first. Among logs of one world size, a rank that starts again begins a new attempt."""
    folder.verify(trace)
    peeked = [(path, _first_facts(path)) for path in folder.rank_folders(trace)]
    begun = sorted(((path, facts) for path, facts in peeked if facts), key=lambda pair: pair[1][0]["time"])
    attempts: list[dict[int, tuple[Path, list[Fact]]]] = []
    latest: dict[int, dict[int, tuple[Path, list[Fact]]]] = {}
    for path, facts in begun:
        rank, world_size = facts[0]["rank"], facts[0]["world_size"]
        if world_size not in latest or rank in latest[world_size]:
            latest[world_size] = {}
            attempts.append(latest[world_size])
        latest[world_size][rank] = (path, facts)
    # A process that only launched the ranks has a log too, with nothing in it.
    active = [a for a in attempts if any(_did_something(facts) for _, facts in a.values())]
    if not active:
        raise DatavizError(
            f"Nothing was recorded in {trace}: no DataLoader was iterated. Put the loop itself inside "
            "`with dv.record(...)`, in the process of each rank."
        )
    return [[(path, facts[0]) for path, facts in attempt.values()] for attempt in active]


def _first_facts(rank_folder: Path) -> list[Fact]:
    reader = LogReader(rank_folder / folder.MAIN_LOG, _PEEK_BYTES)
    facts = next((chunk.facts for chunk in reader if chunk.facts), [])
    if reader.damage and not facts:
        raise DatavizError(f"{reader.path} is damaged: {reader.damage}. Copy it again, or move its folder away.")
    return facts


def _did_something(facts: list[Fact]) -> bool:
    return bool(facts[0]["dry_run"]) or any(fact["fact"] not in ("rank", "closed") for fact in facts)
