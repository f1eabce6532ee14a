"""What a report is about: one run, or two side by side."""

from dataclasses import dataclass
from functools import cached_property

from dataviz.analysis.difference import Difference, comparable
from dataviz.analysis.epoch import Epoch
from dataviz.analysis.judgement import Judgement


@dataclass(frozen=True)
class Side:
    title: str
    name: str  # in mid-sentence
    judgement: Judgement


@dataclass(frozen=True)
class Subject:
    sides: list[Side]
    rows: list[list[Epoch]]  # what is drawn: for each loader, an epoch of each side

    @classmethod
    def of_one(cls, judgement: Judgement) -> "Subject":
        rows = [[judgement.telling_epoch(name)] for name in judgement.loaders]
        return cls([Side("Your loader", "your loader", judgement)], rows)

    @classmethod
    def beside_its_fix(cls, judgement: Judgement, fixed: Judgement) -> "Subject":
        own, other = judgement.telling_epoch(), fixed.telling_epoch()
        other = fixed.loaders[other.loader.name].epochs.get(own.number, other)
        exact = other.settings.sampler == "ExactLoader"
        fix = Side("ExactLoader", "ExactLoader", fixed) if exact else Side("Fixed loader", "the fix", fixed)
        return cls([Side("Your loader", "your loader", judgement), fix], [[own, other]])

    @cached_property
    def difference(self) -> Difference | None:
        return Difference(*self.rows[0]) if len(self.sides) == 2 and comparable(*self.rows[0]) else None

    @cached_property
    def contrast(self) -> str | None:
        """How two sides differ, in a sentence."""
        if self.difference:
            return self.difference.sentence(self.sides[0].name, self.sides[1].name)
        return "Pass key= to compare the two example by example." if len(self.sides) == 2 else None
