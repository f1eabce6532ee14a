"""`padded`: a few repeats even out the ranks."""

from collections.abc import Iterator

from dataviz.analysis.epoch import Epoch
from dataviz.analysis.finding import Finding


def check(epoch: Epoch) -> Iterator[Finding]:
    settings = epoch.settings
    if not settings.pads or not epoch.unclaimed("repeated"):
        return
    extra = epoch.value("SELECT sum(times - 1) FROM ledger WHERE epoch = $epoch AND state = 'repeated'")
    if settings.pads == "sampler":
        room = -(epoch.scope.rows or epoch.arrived) % len(epoch.steps)
    else:
        room = -epoch.arrived % epoch.global_batch_size
    if extra > room:
        return
    intended = settings.shuffle or settings.pads == "declared"
    claim = epoch.claim("state = 'repeated'", intended=intended)
    yield Finding(
        code="padded",
        severity="note" if intended else "warning",
        title=f"{epoch.repeat(claim.examples)}: the end of the epoch is padded to even out the ranks.",
        detail=f"The padding repeats {claim.named}. That is harmless in training, and skews an evaluation.",
        remedy="For evaluation, leave the repeats out of the metric, or use `dv.ExactLoader`, which gives all "
        "ranks the same number of steps with no padding.",
        evidence=claim.evidence,
    )
