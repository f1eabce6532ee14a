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
    peeked = [(path, facts) for path in folder.rank_folders(trace) if (facts := _first_facts(path))]
    peeked.sort(key=lambda pair: pair[1][0]["time"])
    attempts: list[Attempt] = []
    for path, (first, *_) in (pair for pair in peeked if _did_something(pair[1])):
        alike = _of_world_size(attempts, first)
        if alike and not _holds(alike[-1], first):
            alike[-1].append((path, first))
        else:
            attempts.append([(path, first)])
    # A launcher or a helper process has a log too, with nothing in it. Such a log only shows that a rank was there.
    for path, (first, *_) in (pair for pair in peeked if not _did_something(pair[1])):
        nearest = min(_of_world_size(attempts, first), key=lambda a: abs(a[0][1]["time"] - first["time"]), default=None)
        if nearest and not _holds(nearest, first):
            nearest.append((path, first))
    if not attempts:
        raise DatavizError(
            f"Nothing was recorded in {trace}: no DataLoader was iterated. Put the loop itself inside "
            "`with dv.record(...)`, in the process of each rank."
        )
    return attempts


def _of_world_size(attempts: list[Attempt], log: Fact) -> list[Attempt]:
    return [attempt for attempt in attempts if attempt[0][1]["world_size"] == log["world_size"]]


def _holds(attempt: Attempt, log: Fact) -> bool:
    return any(other["rank"] == log["rank"] for _, other in attempt)


def _first_facts(rank_folder: Path) -> list[Fact]:
    reader = LogReader(rank_folder / folder.MAIN_LOG, _PEEK_BYTES)
    facts = next((chunk.facts for chunk in reader if chunk.facts), [])
    if reader.damage and not facts:
        raise DatavizError(f"{reader.path} is damaged: {reader.damage}. Copy it again, or move its folder away.")
    return facts


def _did_something(facts: list[Fact]) -> bool:
    return bool(facts[0]["dry_run"]) or any(fact["fact"] not in ("rank", "closed") for fact in facts)
