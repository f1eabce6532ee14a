"""`loader-failed`: the pipeline raised, died or hung."""

import re
from collections.abc import Iterator

from dataviz.analysis.epoch import Epoch
from dataviz.analysis.finding import Finding
from dataviz.analysis.wording import count

_VERBS = {"raised": "raised", "died": "died:", "hung": "hung:"}
_REMEDIES = {
    "raised": "Mend the line that the traceback ends in.",
    "died": "Look for a crash in native code, a call that exits, or a lack of memory.",
    "hung": "Look where each process is waiting. If the loader is only slow, raise timeout=.",
}


def check(epoch: Epoch) -> Iterator[Finding]:
    run = epoch.loader.run
    failure = run.failure
    if failure:
        last = [p for p in run.passes if p.rank == failure["rank"]][-1]
        if (last.loader, last.epoch) != (epoch.loader.name, epoch.number):
            return
    elif raised := next((p for p in epoch.scope.passes if p.error), None):
        failure = {"rank": raised.rank, "how": "raised", "summary": raised.error, "traceback": ""}
    else:
        return
    rank, how, lines = failure["rank"], failure["how"], failure["summary"].splitlines()
    # torch re-raises a worker's error with the original traceback as its message.
    worker = re.search(r"in DataLoader worker process (\d+)", lines[0])
    where = f"rank {rank}, worker {worker[1]}" if worker else f"rank {rank}"
    yield Finding(
        code="loader-failed",
        severity="error",
        title=f"The loader {_VERBS[how]} {lines[-1 if worker else 0].rstrip('.')} ({where}).",
        detail=f"It had delivered {count(epoch.steps[rank], 'batch')} of epoch {epoch.number} there.",
        remedy=_REMEDIES[how] if failure["traceback"] or how != "raised" else "See the job's own traceback.",
        evidence={"rank": rank, "worker": int(worker[1]) if worker else None, "traceback": failure["traceback"]},
    )
