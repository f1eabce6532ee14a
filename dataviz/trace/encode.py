"""Columns to bytes. This runs for every batch of a training job, so it keeps to C-speed builtins."""

import struct
from collections.abc import Sequence
from typing import Any

from dataviz.trace.format import Codec
from dataviz.trace.ids import tag

Encoded = tuple[int, bytes]

_ABSENT: Encoded = (int(Codec.ABSENT), b"")
_SAME_AS_ROW: Encoded = (int(Codec.SAME_AS_ROW), b"")
_INT32, _CONSTANT, _CONSECUTIVE = int(Codec.INT32), int(Codec.CONSTANT), int(Codec.CONSECUTIVE)
_pack_int64 = struct.Struct("<q").pack


def encode_ints(values: Sequence[int] | int | None) -> Encoded:
    """Encode a column of integers. A lone integer stands for a column that holds nothing else."""
    if values is None:
        return _ABSENT
    if isinstance(values, int):
        return _CONSTANT, _pack_int64(values)
    count = len(values)
    if count > 2:
        first, last = values[0], values[-1]
        if first == last and values.count(first) == count:
            return _CONSTANT, _pack_int64(first)
        if last - first == count - 1 and values == list(range(first, last + 1)):
            return _CONSECUTIVE, _pack_int64(first)
    try:
        return _INT32, struct.pack(f"<{count}i", *values)
    except struct.error:
        return Codec.INT64, struct.pack(f"<{count}q", *values)


def encode_ids(ids: Sequence[Any] | None, rows: Sequence[int] | None = None) -> Encoded:
    """Encode plain ids (see `as_id`) in the narrowest form that keeps their type."""
    if not ids:
        return _ABSENT
    try:  # the first id's type is tried for all, which is cheaper than checking each
        if type(ids[0]) is int:
            return _SAME_AS_ROW if ids == rows else encode_ints(ids)
        if type(ids[0]) is str:
            return Codec.TEXT, _join(list(map(str.encode, ids)))
    except (struct.error, TypeError, UnicodeEncodeError):  # mixed, wider than 64 bits, or not Unicode
        pass
    if set(map(type, ids)) == {bytes}:
        return Codec.BYTES, _join(ids)
    return Codec.TAGGED, _join([tag(value).encode() for value in ids])


def _join(values: Sequence[bytes]) -> bytes:
    return struct.pack(f"<{len(values)}I", *map(len, values)) + b"".join(values)
