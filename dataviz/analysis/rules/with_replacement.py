"""`sampled-with-replacement`, where the loader declares that it draws rows more than once."""

from collections.abc import Iterator

from dataviz.analysis.epoch import Epoch
from dataviz.analysis.finding import Finding


def check(epoch: Epoch) -> Iterator[Finding]:
    if not epoch.settings.replacement or not epoch.unclaimed("repeated"):
        return
    intended = epoch.loader.expected is None
    claim = epoch.claim("state = 'repeated'", intended=intended)
    # Draws by chance also miss rows; quotas and repeated streams do not.
    by_chance = not epoch.settings.every_row_due
    missed = epoch.claim("state = 'dropped'").examples if by_chance else 0
    yield Finding(
        code="sampled-with-replacement",
        severity="note" if intended else "error",
        title=f"{epoch.repeat(claim.examples)}{f' and {missed:,} never' if missed else ''}: "
        "the loader is set to draw rows repeatedly.",
        detail=f"It repeats {claim.named}." + ("" if intended else " `expected` asks for each example once."),
        remedy="Nothing, if you mean to oversample (then leave `expected` out). For each example once, draw "
        "without replacement, as `shuffle=True` does.",
        evidence={**claim.evidence, "missed": missed},
    )
