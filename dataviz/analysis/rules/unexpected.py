"""`unexpected-examples`: ids outside `expected`."""

from collections.abc import Iterator

from dataviz.analysis.epoch import Epoch
from dataviz.analysis.finding import Finding
from dataviz.analysis.wording import count, verb

_DROPPED = "state = 'dropped'"


def check(epoch: Epoch) -> Iterator[Finding]:
    if not epoch.unclaimed("unexpected"):
        return
    claim = epoch.claim("state = 'unexpected'")
    # As many lost as strangers gained is one swap, not two faults.
    swapped = epoch.unclaimed("dropped") == claim.examples
    displaced = f" They take the place of {epoch.claim(_DROPPED).named}." if swapped else ""
    yield Finding(
        code="unexpected-examples",
        severity="error",
        title=f"{count(claim.examples, 'example')} {verb(claim.examples, 'arrives', 'arrive')} that should not.",
        detail=f"`expected` does not hold {claim.named}.{displaced}",
        remedy="If these are held-out rows, split the data once, before any shuffle that changes by epoch. "
        "If they belong here, add them to `expected`.",
        evidence=claim.evidence,
    )
