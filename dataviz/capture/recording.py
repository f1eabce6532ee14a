"""`dv.record`."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dataviz.capture.journal import warn
from dataviz.capture.keys import Key, check_key
from dataviz.capture.recorder import Recorder
from dataviz.errors import DatavizError
from dataviz.trace import folder

_recording = threading.Lock()


@contextmanager
def record(path: str | os.PathLike[str], key: Key | None = None) -> Iterator[None]:
    """Record every DataLoader that is iterated inside the block, without changing what it delivers.

    All ranks name the same folder. Recording into it again adds an attempt and overwrites nothing. A fault
    in recording warns once, and the job goes on.

    Args:
        path: the folder of the trace.
        key: where an example holds its id: a field's name, a position in a tuple, or a function of the
            example. Without it, examples are told apart by position in their dataset, or else by content.

    >>> import dataviz as dv, tempfile, torch
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     with dv.record(folder):
    ...         batches = list(torch.utils.data.DataLoader(range(10), batch_size=4, drop_last=True))
    ...     dv.load(folder).missing()
    [8, 9]
    """
    check_key(key)
    if not _recording.acquire(blocking=False):
        raise DatavizError("This process is already recording. One dv.record block covers all its loaders.")
    recorder = None
    try:
        recorder = _start(Path(path).absolute(), key)
        yield
    finally:
        if recorder:
            recorder.close()
        _recording.release()


def _start(path: Path, key: Key | None) -> Recorder | None:
    recorder = Recorder(path, key)
    try:
        folder.create(path)
        recorder.start()
    except OSError as error:
        warn(f"Nothing will be recorded: {path} cannot be written ({error}). Name another folder.")
        return None
    except DatavizError as error:
        warn(f"Nothing will be recorded: {error}")
        return None
    return recorder
