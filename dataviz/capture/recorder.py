"""The recording of one rank."""

import os
import platform
import sys
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from time import time_ns
from typing import Any

import torch

from dataviz.capture import adapters, torch_hooks
from dataviz.capture.delivery import DeliveryTap
from dataviz.capture.fetching import Collate, Ticket
from dataviz.capture.journal import Journal, describe_failure, warn
from dataviz.capture.keys import Key, describe_key, ids_of_examples
from dataviz.capture.naming import LoaderNames
from dataviz.capture.patches import PATCHES
from dataviz.capture.settings import describe_loader
from dataviz.trace import folder
from dataviz.trace.format import Kind
from dataviz.trace.ids import as_ids
from dataviz.trace.writer import PassId
from dataviz.version import __version__

_LIBRARIES = ("torch", "datasets", "torchdata", "webdataset", "accelerate", "lightning", "transformers")


class Recorder:
    """Records every DataLoader that is iterated between `start` and `close`.

    `dry_run` describes a run that we launched ourselves; it is None for a user's job.
    """

    def __init__(self, path: Path, key: Key | None, dry_run: dict[str, Any] | None = None) -> None:
        self._paused = False
        self._path, self._key, self._dry_run = path, key, dry_run
        self._journal: Journal | None = None
        self._process = (0, 0, 0)  # whose the journal is: pid, rank and world size
        self._warned = False
        self._names, self._epochs, self._iterators = LoaderNames(), Counter[str](), count()
        self._dry_loaders: dict[str, tuple[Any, PassId]] = {}

    def start(self) -> None:
        torch_hooks.install(self._watch, self._report_unwatched)
        adapters.install()

    def close(self) -> None:
        PATCHES.undo()
        try:
            self.journal()  # a rank that iterated nothing still says that it was there
            self._close_journal()
        except Exception as error:
            self._failed(error)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave out the passes that begin in this block. An iterator made here may still be recorded later."""
        self._paused = True
        try:
            yield
        finally:
            self._paused, self._names = False, LoaderNames()

    def journal(self) -> Journal:
        """This rank's log. It opens late, since a job may join its process group after recording starts."""
        grouped = torch.distributed.is_available() and torch.distributed.is_initialized()
        if grouped:
            process = (os.getpid(), torch.distributed.get_rank(), torch.distributed.get_world_size())
        elif self._process[0] == os.getpid():
            process = self._process
        else:
            process = (os.getpid(), int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))
        if self._journal is None or process != self._process:
            self._close_journal()
            self._journal, self._process = self._open_journal(*process), process
            self._epochs.clear()
        return self._journal

    def name_dropped_rows(self) -> Iterator[None]:
        """Learn the ids of rows that were dropped before a `map` could give them one.

        This runs the user's code again, so it is for dry runs, once their epochs are over. It yields to
        show progress.
        """
        if self._key is None:
            return
        journal = self.journal()
        for loader, pass_id in self._dry_loaders.values():
            for examples, (shards, rows) in adapters.for_loader(loader).undropped(loader.dataset, journal):
                ids = as_ids(ids_of_examples(examples, self._key))
                journal.examples(Kind.NAMED, pass_id, 0, len(ids), shards=shards, rows=rows, ids=ids)
                yield

    def _open_journal(self, pid: int, rank: int, world_size: int) -> Journal:
        journal = Journal(folder.new_rank_folder(self._path, rank) / folder.MAIN_LOG)
        versions = {"python": platform.python_version(), "dataviz": __version__}
        versions |= {n: str(v) for n in _LIBRARIES if (v := getattr(sys.modules.get(n), "__version__", None))}
        journal.fact(
            "rank",
            rank=rank,
            world_size=world_size,
            pid=pid,
            time=time_ns(),
            key=describe_key(self._key),
            dry_run=self._dry_run,
            versions=versions,
        )
        return journal

    def _close_journal(self) -> None:
        if self._journal and self._process[0] == os.getpid():
            self._journal.fact("closed", time=time_ns())
            self._journal.close()
            (self._journal.folder / folder.CLOSED).touch()

    def _watch(self, loader: Any, collate: Collate) -> tuple[Ticket, DeliveryTap] | None:
        if torch.utils.data.get_worker_info():  # a loader inside a dataset is that dataset's business
            return None
        try:
            journal, iterator = self.journal(), next(self._iterators)
            adapters.install()
            adapter = adapters.for_loader(loader)
            catalog = folder.write_catalog(self._path, adapter.catalog(loader.dataset))
            settings = adapter.refine(describe_loader(loader))
            name = self._names.of(loader, settings["dataset"])
            reference = weakref.ref(loader)
        except Exception as error:
            self._failed(error)
            return None

        def describe_pass() -> dict[str, Any] | None:
            if self._paused or journal.closed:
                return None
            epoch = self._epochs[name]
            self._epochs[name] += 1
            description = {"loader": name, "epoch": epoch, "catalog": catalog, "settings": dict(settings)}
            settings["resumed"] = False  # persistent workers run later epochs from their start
            if self._dry_run is not None and (kept := reference()) is not None:
                self._dry_loaders.setdefault(name, (kept, (iterator, 0)))
            return description

        ticket = Ticket(
            collate=collate,
            rank_folder=journal.folder,
            iterator=iterator,
            key=self._key,
            adapter=adapter,
            strict=self._dry_run is not None and not self._paused,
            on_arrival=torch_hooks.install_in_worker,
            journal=None if loader.num_workers else journal,
        )
        return ticket, DeliveryTap(ticket, journal, describe_pass)

    def _report_unwatched(self) -> None:
        try:
            self.journal().problem(
                "unwatched",
                "A loader's persistent workers started before this recording, so it is not recorded. "
                "Start recording before the loader is first iterated, or build the loader anew.",
            )
        except Exception as error:
            self._failed(error)

    def _failed(self, error: Exception) -> None:
        if self._journal:
            self._journal.failed(error)
        elif not self._warned:
            self._warned = True
            warn(describe_failure(error))
