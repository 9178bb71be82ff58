"""What one numeric column's cells show: the ends of its range, its steps, and its only values."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparring_tabular.constraints.caveats import EVIDENCE
from sparring_tabular.threat import Ends

PILE = 10  # Rows at one end of a column, which make it a limit and not just the furthest that was seen.
MOST_PLACES = 8
MOST_DRAFTED_PLACES = 3  # More are the digits that the file was saved with.
MOST_VALUES = 8
SCALES = (1.0, 100.0)  # The tops of shares and of percentages.


@dataclass(frozen=True)
class NumberColumn:
    """`cells` are float64, with NaN for a blank. `is_single` says that the file holds them as float32."""

    name: str
    cells: np.ndarray
    is_single: bool

    @cached_property
    def _tally(self) -> tuple[np.ndarray, np.ndarray]:
        return np.unique(self.cells[~np.isnan(self.cells)], return_counts=True)

    @property
    def distinct(self) -> np.ndarray:
        return self._tally[0]

    @property
    def counts(self) -> np.ndarray:
        """Of each distinct value."""
        return self._tally[1]

    @property
    def usual(self) -> float:
        return float(self.distinct[self.counts.argmax()])

    @cached_property
    def places(self) -> int | None:
        """The decimal places that hold every cell, or None for real numbers."""
        for places in range(MOST_PLACES + 1):
            rounded = self.distinct.round(places)
            if ((rounded.astype(np.float32) if self.is_single else rounded) == self.distinct).all():
                return places
        return None

    @property
    def is_whole(self) -> bool:
        return self.places == 0 and len(self.distinct) > 1 and self.counts.sum() >= EVIDENCE

    @property
    def decimals(self) -> int | None:
        """The places in which it moves, if it is not whole and enough different cells show them."""
        if self.places and self.places <= MOST_DRAFTED_PLACES and len(self.distinct) >= EVIDENCE:
            return self.places
        return None

    @property
    def only_values(self) -> list[float] | None:
        """A few that are all common, such as terms of 36 and 60 months. A run of whole numbers needs no list."""
        values = self.distinct
        are_few = 1 < len(values) <= MOST_VALUES and self.counts.min() >= EVIDENCE
        is_a_run = self.places == 0 and (np.diff(values) == 1).all()
        return values.tolist() if are_few and not is_a_run else None

    @property
    def range(self) -> Ends:
        """An end is infinite unless the rows pile up at it, or it is 0, or the top of a share."""
        least = float(self.distinct[0])
        greatest = float(self.distinct[-1])
        if least == greatest or self.counts.sum() < EVIDENCE:
            return Ends(-math.inf, math.inf)
        low = 0.0 if least >= 0 else -math.inf
        may_be_a_share = least >= 0 and self.places != 0
        high = next((top for top in SCALES if may_be_a_share and 0.95 * top <= greatest <= top), math.inf)
        if _piles_up(self.counts):
            low = least
        if _piles_up(self.counts[::-1]):
            high = greatest
        return Ends(low, high)


def _piles_up(counts: np.ndarray) -> bool:
    """Whether the first value is common, and no tail that fades away. A flag has two values, and no tail."""
    return bool(counts[0] >= PILE and (2 * counts[0] >= counts[1] or len(counts) == 2))
