"""The ways to write one column's budget: `50`, `"10%"` of the cell, or `[-2, 10]` for a different one each way."""

import math
import re
from collections.abc import Sequence
from numbers import Real
from typing import NamedTuple

StatedAmount = float | str
StatedBudget = StatedAmount | Sequence[StatedAmount]
PERCENT = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*%\s*")


class Distance(NamedTuple):
    """How far a cell may go one way: so many of its units, or so many percent of its size. The other is 0."""

    units: float = 0.0
    percent: float = 0.0

    @property
    def number(self) -> float:
        return self.units + self.percent

    def times(self, factor: float) -> "Distance":
        return Distance(self.units * factor + 0.0, self.percent * factor + 0.0)  # Adding 0 turns -0.0 into 0.0.

    def written(self) -> StatedAmount:
        return f"{self.percent:.12g}%" if self.percent else self.units


class Budget(NamedTuple):
    down: Distance
    up: Distance

    @classmethod
    def parse(cls, stated: object) -> "Budget | None":
        """None if that is no budget."""
        if isinstance(stated, tuple | list):
            ends = [_distance(end) for end in stated]
            if len(ends) != 2 or ends[0] is None or ends[1] is None:
                return None
            budget = cls(ends[0].times(-1), ends[1])
        elif (distance := _distance(stated)) is not None:
            budget = cls(distance, distance)
        else:
            return None
        return budget if budget.down.number >= 0 and budget.up.number >= 0 else None

    @classmethod
    def of(cls, stated: StatedBudget) -> "Budget":
        """From one that has been checked."""
        budget = cls.parse(stated)
        assert budget is not None
        return budget

    @property
    def is_zero(self) -> bool:
        return not (self.down.number or self.up.number)

    @property
    def is_plain(self) -> bool:
        """The same in every row, and both ways."""
        return self.down == self.up and not self.up.percent

    def times(self, factor: float) -> "Budget":
        """To twelve digits, so that scaling there and back gives the same budget."""
        return Budget(*(Distance(*(float(f"{part:.12g}") for part in way.times(factor))) for way in self))

    def written(self) -> StatedBudget:
        """In its shortest form, which JSON and TOML can hold."""
        return self.up.written() if self.down == self.up else [self.down.times(-1).written(), self.up.written()]


def _distance(stated: object) -> Distance | None:
    if isinstance(stated, str):
        match = PERCENT.fullmatch(stated)
        distance = Distance(percent=float(match[1])) if match else None
    else:
        distance = Distance(units=float(stated)) if isinstance(stated, Real) else None
    return distance if distance is not None and math.isfinite(distance.number) else None
