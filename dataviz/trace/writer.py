"""Append frames to the log of one process."""

import json
import os
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zlib import crc32

from dataviz.trace.encode import encode_ids, encode_ints
from dataviz.trace.format import DELIVERY_HEADER, EXAMPLES_HEADER, FILE_HEADER, FRAME_PREFIX, MAGIC, VERSION, Kind

PassId = tuple[int, int]  # a loader's iterator, and which of its rounds


class LogWriter:
    """Each frame is one unbuffered write, so a process that is killed loses at most a frame in flight."""

    def __init__(self, path: Path) -> None:
        self._fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o666)
        self._release = weakref.finalize(self, os.close, self._fd)
        self._release.atexit = False
        self.closed = False
        self._write(FILE_HEADER.pack(MAGIC, VERSION))

    def fact(self, fact: str, /, **fields: Any) -> None:
        self._frame(bytes([Kind.FACT]) + json.dumps({"fact": fact, **fields}).encode())

    def examples(
        self,
        kind: Kind,
        pass_id: PassId,
        number: int,
        count: int,
        *,
        shards: Sequence[int] | int | None = None,
        rows: Sequence[int] | None = None,
        ids: Sequence[Any] | None = None,
        started: int = 0,
        ended: int = 0,
    ) -> None:
        """Log `count` examples. `number` is a fetch's place in its worker's pass, or a discard's stage."""
        shard_codec, shard_bytes = encode_ints(shards)
        row_codec, row_bytes = encode_ints(rows)
        id_codec, id_bytes = encode_ids(ids, rows)
        header = EXAMPLES_HEADER.pack(
            kind, shard_codec, row_codec, id_codec, *pass_id, number, count, started, ended - started
        )
        self._frame(header + shard_bytes + row_bytes + id_bytes)

    def delivery(self, pass_id: PassId, worker: int, fetch: int, step: int, started: int, ended: int) -> None:
        self._frame(DELIVERY_HEADER.pack(Kind.DELIVERED, worker, *pass_id, fetch, step, started, ended - started))

    def close(self) -> None:
        self.closed = True
        self._release()

    def _frame(self, body: bytes) -> None:
        self._write(FRAME_PREFIX.pack(len(body), crc32(body)) + body)

    def _write(self, data: bytes) -> None:
        if self.closed:
            return
        try:
            if os.write(self._fd, data) != len(data):
                raise OSError("a write was cut short; the disk may be full")
        except OSError:
            self.closed = True  # readers stop at a torn frame, so nothing may follow one
            raise
