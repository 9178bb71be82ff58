"""Rows as arrays, and what their cells can reach. A column's position counts the numbers first, then the categories."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

Selection = np.ndarray | slice


class Cells(NamedTuple):
    numbers: np.ndarray  # [rows, numeric columns], NaN where blank.
    codes: np.ndarray  # [rows, categorical columns]

    def of(self, rows: Selection) -> "Cells":
        return Cells(self.numbers[rows], self.codes[rows])

    def put(self, rows: Selection, cells: "Cells") -> None:
        self.numbers[rows] = cells.numbers
        self.codes[rows] = cells.codes


@dataclass(frozen=True)
class Reach:
    """Some rows, and what each of their cells may do on its own."""

    numbers: np.ndarray
    codes: np.ndarray
    low: np.ndarray  # The least value of each number; NaN for a blank that stays. A derived cell has its present value.
    high: np.ndarray
    free: np.ndarray  # Whether each categorical cell may change.
    radius: float | None  # Of the L2 ball that a row's moves share, if they do.
    spend: np.ndarray | None = None  # The most that each row's changes may cost, if there are prices.

    def __getitem__(self, rows: Selection) -> "Reach":
        return Reach(
            numbers=self.numbers[rows],
            codes=self.codes[rows],
            low=self.low[rows],
            high=self.high[rows],
            free=self.free[rows],
            radius=self.radius,
            spend=None if self.spend is None else self.spend[rows],
        )

    @property
    def cells(self) -> Cells:
        """The rows as they are."""
        return Cells(self.numbers, self.codes)

    @cached_property
    def fillable(self) -> np.ndarray:
        """The blank numbers that may stay blank, or take any value from `low` to `high`."""
        return np.isnan(self.numbers) & ~np.isnan(self.low)

    @property
    def anchor(self) -> np.ndarray:
        """Where each number's steps are counted from: its value, or for a blank the least that it can be given."""
        return np.where(np.isnan(self.numbers), self.low, self.numbers)

    @property
    def moving(self) -> np.ndarray:
        """The numbers that the attacker can change directly."""
        return (self.low < self.high) | self.fillable

    @property
    def movable(self) -> np.ndarray:
        """The rows in which anything can change."""
        return np.any(self.moving, axis=1) | np.any(self.free, axis=1)

    def changed(self, cells: Cells) -> np.ndarray:
        """Which cells differ from the rows as they are, [rows, columns]."""
        return np.column_stack([differ(cells.numbers, self.numbers), cells.codes != self.codes])


def differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Two blanks are alike."""
    return (first != second) & ~(np.isnan(first) & np.isnan(second))
