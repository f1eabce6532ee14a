"""`not-split-across-workers` and `not-split-across-ranks`: every reader reads everything."""

from collections.abc import Iterator

from dataviz.analysis.epoch import Epoch
from dataviz.analysis.finding import Finding

# Not all: remainders and early stops leave a few examples with fewer copies.
_MOST = 0.75
_TOO_MANY_FOR_CHANCE = 6

_WORKER_REMEDY = """Have each worker read its own part, in the dataset's `__iter__`:

    info = torch.utils.data.get_worker_info()
    rows = rows if info is None else itertools.islice(rows, info.id, None, info.num_workers)

Or let `dv.ExactLoader(rows, batch_size=..., num_workers=num_workers)` deal the batches."""

_RANK_REMEDY = """Split the data by rank: `DistributedSampler(dataset)` for a map-style dataset, or \
`split_dataset_by_node(stream, rank, world_size)` for a Hugging Face stream. `dv.ExactLoader` splits by itself."""

_MAY_BE_PARTS = (
    " With no key, only indices are compared. If each rank's dataset holds other rows, all is well: "
    "pass key= to settle it."
)


def check(epoch: Epoch) -> Iterator[Finding]:
    if not epoch.unclaimed("repeated") or epoch.states["repeated"] < epoch.states["once"]:
        return
    workers, ranks = epoch.settings.num_workers, len(epoch.steps)
    by_workers = epoch.settings.iterable and workers > 1 and _mostly_shared(epoch, "rank, id", "worker", workers)
    by_ranks = ranks > 1 and _mostly_shared(epoch, "id", "rank", ranks)
    if epoch.settings.replacement:  # repeats are meant, so only ranks that draw in step prove anything
        by_workers, by_ranks = False, by_ranks and _in_lockstep(epoch)
    if not (by_workers or by_ranks):
        return
    claim = epoch.claim("state = 'repeated'")
    if by_workers:
        yield Finding(
            code="not-split-across-workers",
            severity="error",
            title=f"{epoch.repeat(claim.examples)}: each of the {workers} workers reads all of the data.",
            detail=f"Every worker has its own copy of an iterable dataset, and each delivers {claim.named}.",
            remedy=_WORKER_REMEDY,
            evidence={**claim.evidence, "copies": workers},
        )
    if by_ranks:
        unsure = epoch.loader.identity == "position" and epoch.settings.positions == "local"
        yield Finding(
            code="not-split-across-ranks",
            severity="warning" if unsure else "error",
            title=f"{epoch.repeat(claim.examples)}: each of the {ranks} ranks reads all of the data.",
            detail=f"Every rank delivers {claim.named}.{_MAY_BE_PARTS if unsure else ''}",
            remedy=_RANK_REMEDY,
            evidence={**claim.evidence, "copies": ranks},
        )


def _mostly_shared(epoch: Epoch, example: str, reader: str, readers: int) -> bool:
    """Whether most examples come from every reader, equally often."""
    share = epoch.value(
        f"""
        WITH by_reader AS (SELECT {example}, count(*) AS times FROM delivered WHERE epoch = $epoch
                           GROUP BY {example}, {reader})
        SELECT avg(shared::INT) FROM (SELECT count(*) = $readers AND min(times) = max(times) AS shared
                                      FROM by_reader GROUP BY {example})
        """,
        readers=readers,
    )
    return bool(share >= _MOST)


def _in_lockstep(epoch: Epoch) -> bool:
    sql = """SELECT bool_and(alike) AND count(DISTINCT id) >= $telling FROM (
                 SELECT min(id) AS id, min(id) = max(id) AS alike FROM delivered WHERE epoch = $epoch
                 GROUP BY step, slot)"""
    return bool(epoch.value(sql, telling=_TOO_MANY_FOR_CHANCE))
