"""Mix sources by exact quotas, where others draw lots."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dataviz.loader.opening import source
from dataviz.loader.permutation import Ints, Seed, permute
from dataviz.loader.sources import Remainder, Source

_MAX_EXAMPLES = 3 * 10**9  # a position times a quota must fit in 63 bits


def mix(sources: Sequence[Any], weights: Sequence[float] | None = None, temperature: float | None = None) -> Source:
    """Mix sources in round robin, by `weights`, or in shares of size ** (1 / `temperature`).

    An epoch runs until every row has been seen, so the other sources repeat, as evenly as can be. Shares
    hold all along the epoch.

    >>> import dataviz as dv
    >>> mixed = dv.mix([["a1", "a2"], ["b1", "b2"]])
    >>> list(dv.ExactLoader(mixed, batch_size=4, shuffle=False))
    [['a1', 'b1', 'a2', 'b2']]
    """
    members = [source(data) for data in sources]
    sizes = [len(member) for member in members]
    if not members:
        raise ValueError("mix needs at least one source.")
    if 0 in sizes and any(sizes):
        raise ValueError(f"Source {sizes.index(0)} of the mix is empty, so it can have no share. Remove it.")
    shares = _shares(sizes, weights, temperature)
    scale = max(size / share for size, share in zip(sizes, shares, strict=True))
    quotas = [round(share * scale) for share in shares]
    if sum(quotas) > _MAX_EXAMPLES:
        raise ValueError(
            f"These shares need {sum(quotas):,} examples to see every row once, and a mix holds at most "
            f"{_MAX_EXAMPLES:,}. Give the largest source a larger share."
        )
    return _Mix(members, quotas)


def _shares(sizes: list[int], weights: Sequence[float] | None, temperature: float | None) -> list[float]:
    if weights is not None and temperature is not None:
        raise ValueError("Give mix weights or a temperature, not both.")
    if temperature is not None:
        if not temperature > 0:
            raise ValueError(f"temperature={temperature!r} must be above 0.")
        return [(size / max(sizes) if size else 1) ** (1 / temperature) for size in sizes]
    if weights is None:
        return [1.0] * len(sizes)
    if len(weights) != len(sizes) or not all(0 < weight < math.inf for weight in weights):
        raise ValueError(f"weights={weights!r} must be {len(sizes)} numbers above 0, one for each source.")
    return [float(weight) for weight in weights]


class _Mix(Source):
    """Its indices are those of its members, end to end."""

    def __init__(self, members: list[Source], quotas: list[int]) -> None:
        self._members, self._quotas = members, quotas
        self._first_index = np.cumsum([0] + [member._size for member in members])
        self._first_part = np.cumsum([0] + [len(member._shard_sizes()) for member in members])

    def __len__(self) -> int:
        return sum(self._quotas)

    def map(self, function: Callable[[Any], Any], *, batched: bool = False, **options: Any) -> Source:
        if batched:
            raise ValueError("A mix cannot be mapped in batches. Map each source before you mix them.")
        return _Mix([member.map(function, **options) for member in self._members], self._quotas)

    @property
    def _size(self) -> int:
        return int(self._first_index[-1])

    @property
    def _oversampled(self) -> bool:
        return any(m._oversampled or q > len(m) for m, q in zip(self._members, self._quotas, strict=True))

    def _draw(self, positions: Ints, epoch: int, seed: Seed | None) -> Ints:
        indices = np.empty_like(positions)
        undecided, total = np.arange(len(positions)), len(self)
        for number, (member, quota) in enumerate(zip(self._members, self._quotas, strict=True)):
            # The member takes its quota at even intervals, and the rest share what is left in the same way.
            taken = -(-positions * quota // total)
            mine = -(-(positions + 1) * quota // total) > taken
            own_seed = None if seed is None else (*seed, number)
            drawn = _draw_quota(member, quota, taken[mine], epoch, own_seed)
            indices[undecided[mine]] = self._first_index[number] + drawn
            undecided, positions, total = undecided[~mine], (positions - taken)[~mine], total - quota
        return indices

    def _read(self, indices: list[int]) -> list[Any]:
        rows: list[Any] = [None] * len(indices)
        for number, slots, own in self._by_member(np.array(indices, np.int64)):
            for slot, row in zip(slots, self._members[number]._read(own.tolist()), strict=True):
                rows[slot] = row
        return rows

    def _shard_sizes(self) -> list[list[int]]:
        return [part for member in self._members for part in member._shard_sizes()]

    def _locate(self, indices: Ints) -> tuple[Ints, Ints]:
        parts, rows = np.empty_like(indices), np.empty_like(indices)
        for number, slots, own in self._by_member(indices):
            parts[slots], rows[slots] = self._members[number]._locate(own)
            parts[slots] += self._first_part[number]
        return parts, rows

    def _remainders(self) -> list[Remainder]:
        return [
            replace(remainder, part=int(first_part) + remainder.part)
            for member, first_part in zip(self._members, self._first_part, strict=False)
            for remainder in member._remainders()
        ]

    def _with_remainders(self) -> Source:
        return mix([member._with_remainders() for member in self._members])

    def _by_member(self, indices: Ints) -> list[tuple[int, Ints, Ints]]:
        numbers = np.searchsorted(self._first_index, indices, side="right") - 1
        groups = [(number, np.flatnonzero(numbers == number)) for number in np.unique(numbers).tolist()]
        return [(number, slots, indices[slots] - self._first_index[number]) for number, slots in groups]


def _draw_quota(member: Source, quota: int, turns: Ints, epoch: int, seed: Seed | None) -> Ints:
    """Draw whole passes over `member`, then the extra rows, which rotate so that exposure evens out."""
    size = len(member)
    if quota == size:
        return member._draw(turns, epoch, seed)
    if seed is not None:
        turns = permute(turns, quota, (*seed, epoch))
    extra = quota % size
    positions = (turns + np.where(turns < quota - extra, 0, epoch * extra % size)) % size
    # The rotation needs an order that stays put between epochs; a mix within a mix rotates its own extras.
    return member._draw(positions, epoch if member._oversampled else 0, seed)
