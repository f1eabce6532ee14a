"""`unexplained-loss` and `unexplained-repeats`: what no other rule accounts for. A cause is never guessed."""

from collections.abc import Iterator

from dataviz.analysis.epoch import Epoch
from dataviz.analysis.finding import Finding

_NARROW_IT_DOWN = "Run it with one rank and no workers, then add them back one at a time to see which brings it."


def check(epoch: Epoch) -> Iterator[Finding]:
    empty = epoch.complete and not epoch.delivered
    if epoch.unclaimed("dropped") or (empty and not epoch.states["dropped"]):
        claim = epoch.claim("state = 'dropped'")
        filtered = f" A filter removes {epoch.states['filtered']:,}." if epoch.states["filtered"] else ""
        yield Finding(
            code="unexplained-loss",
            severity="error",
            title="The loader yields nothing: the epoch is empty."
            if empty
            else f"{epoch.never_arrive(claim.examples)}, and the trace does not show why.",
            detail=(f"Missing: {claim.named}." if claim.examples else "Not one batch arrives.") + filtered,
            remedy="Check that the dataset has rows, that its filters keep some, and that it is not a generator "
            "that an earlier epoch used up."
            if empty
            else _NARROW_IT_DOWN,
            evidence=claim.evidence,
        )
    if epoch.unclaimed("repeated"):
        by_content = epoch.loader.identity == "content"
        claim = epoch.claim("state = 'repeated'")
        yield Finding(
            code="unexplained-repeats",
            severity="note" if by_content else "error",
            title=f"{epoch.repeat(claim.examples)}, "
            + ("or the data holds equal rows." if by_content else "and the trace does not show why."),
            detail=f"Repeated: {claim.named}.",
            remedy="Pass key=, to tell equal rows from repeated ones." if by_content else _NARROW_IT_DOWN,
            evidence=claim.evidence,
        )
