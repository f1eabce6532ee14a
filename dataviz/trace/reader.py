"""Read one log, in chunks of bounded size."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from dataviz.errors import DatavizError
from dataviz.trace.decode import decode_examples, gather
from dataviz.trace.folder import require_known_version
from dataviz.trace.format import FILE_HEADER, FRAME_PREFIX, HEADER_FIELDS, MAGIC, Kind
from dataviz.trace.ids import IdType

Fact = dict[str, Any]

CHUNK_BYTES = 4 << 20


@dataclass(frozen=True)
class Chunk:
    facts: list[Fact]
    deliveries: NDArray[np.void]  # of HEADER_FIELDS
    frames: NDArray[np.void]  # of HEADER_FIELDS: those that hold examples
    examples: dict[IdType | None, Any]  # Arrow tables; their `frame` column points into `frames`


class LogReader:
    """Iterates over a log's whole frames. A torn last frame is ignored; any other fault sets `damage`."""

    def __init__(self, path: Path, chunk_bytes: int = CHUNK_BYTES) -> None:
        self.path = path
        self.damage: str | None = None
        self._chunk_bytes = chunk_bytes

    def __iter__(self) -> Iterator[Chunk]:
        if self.path.is_symlink():
            raise DatavizError(f"{self.path} is a link. A trace holds plain files: copy the file itself in.")
        with self.path.open("rb") as file:
            if not self._accept(file.read(FILE_HEADER.size)):
                return
            # Stopping at today's size lets a log be read while its job still writes.
            unread = self.path.stat().st_size - FILE_HEADER.size
            data = b""
            while unread > 0 and not self.damage and (more := file.read(min(unread, self._chunk_bytes))):
                unread -= len(more)
                data += more
                facts, starts, end = self._walk(data, file.tell() - len(data))
                try:
                    chunk = _decode(data, facts, starts)
                except ValueError as error:
                    self.damage = f"a frame cannot be decoded ({error})"
                    return
                yield chunk
                data = data[end:]

    def _accept(self, header: bytes) -> bool:
        if len(header) < FILE_HEADER.size:
            return False
        magic, version = FILE_HEADER.unpack(header)
        if magic != MAGIC:
            self.damage = "it does not start like a log"
            return False
        require_known_version(version, self.path)
        return True

    def _walk(self, data: bytes, file_offset: int) -> tuple[list[bytes], list[int], int]:
        """Return the facts, where the other bodies start, and where the last whole frame ends."""
        facts, starts = [], []
        unpack, prefix, fact_kind = FRAME_PREFIX.unpack_from, FRAME_PREFIX.size, int(Kind.FACT)
        at, limit = 0, len(data)
        while at + prefix < limit:
            size, checksum = unpack(data, at)
            start = at + prefix
            end = start + size
            if end > limit:
                break
            if not size or crc32(data[start:end]) != checksum:
                self.damage = f"the frame at byte {file_offset + at:,} fails its checksum"
                break
            if data[start] == fact_kind:
                facts.append(data[start + 1 : end])
            else:
                starts.append(start)
            at = end
        return facts, starts, at


def _decode(data: bytes, facts: list[bytes], body_starts: list[int]) -> Chunk:
    starts = np.array(body_starts, np.int64)
    headers = np.frombuffer(gather(data, starts, HEADER_FIELDS.itemsize), HEADER_FIELDS)
    hold_examples = np.isin(headers["kind"], list(set(Kind) - {Kind.FACT, Kind.DELIVERED}))
    frames = headers[hold_examples]
    return Chunk(
        facts=[json.loads(fact) for fact in facts],
        deliveries=headers[headers["kind"] == Kind.DELIVERED],
        frames=frames,
        examples=dict(decode_examples(data, starts[hold_examples] + HEADER_FIELDS.itemsize, frames)),
    )
