"""The arithmetic of columns that are computed from others."""

from collections.abc import Iterator, Mapping

import numpy as np

from sparring_tabular.constraints import tolerances
from sparring_tabular.constraints.rows import Reach, differ
from sparring_tabular.formulas import Formula, Linear, NumberCell, Span


class Derivations:
    """A derived cell keeps its value until one of its sources changes, and for as long as one of them is blank.

    Iterating gives the columns' positions.

    Args:
        formulas: by position, in an order in which each can be computed.
        singles: whether each numeric column is held as float32.
        fill_blanks: whether a blank derived cell follows its sources too.
    """

    def __init__(self, formulas: Mapping[int, Formula], singles: np.ndarray, *, fill_blanks: bool) -> None:
        self.formulas = formulas
        self.singles = singles
        self.fill_blanks = fill_blanks
        self.sources = {at: sorted(formula.columns) for at, formula in formulas.items()}
        # Each is worked out once from those before it. Writing formulas into each other would double them each time.
        self._roots: dict[int, frozenset[int]] = {}
        self._forms: dict[int, Linear | None] = {}
        for at, formula in formulas.items():
            self._roots[at] = self.roots(formula)
            self._forms[at] = self.linear(formula)

    def __iter__(self) -> Iterator[int]:
        return iter(self.formulas)

    def __len__(self) -> int:
        return len(self.formulas)

    def roots(self, formula: Formula) -> frozenset[int]:
        """The columns that it depends on, and that are not derived."""
        return frozenset().union(*(self._roots.get(at, {at}) for at in formula.columns))

    def linear(self, formula: Formula) -> Linear | None:
        """Its factors for the columns that are not derived, or None if it is not linear in them."""
        form = formula.linear
        for at in formula.columns & self.formulas.keys():
            if form is None or (inner := self._forms[at]) is None:
                return None
            cell = NumberCell(at)
            form = form.plus(inner.plus(cell.linear.times(-1)).times(form.factors.get(cell, 0.0)))
        return form

    def recompute(self, reach: Reach, numbers: np.ndarray) -> np.ndarray:
        """In place."""
        for at, formula in self.formulas.items():
            sources = numbers[:, self.sources[at]]
            changed = differ(sources, reach.numbers[:, self.sources[at]]).any(1)
            value = formula(numbers, reach.codes)
            if self.singles[at]:
                with np.errstate(over="ignore"):
                    value = value.astype(np.float32)
            follows = changed & self._follows(at, reach, sources)
            numbers[:, at] = np.where(follows, value, reach.numbers[:, at])
        return numbers

    def extent(self, reach: Reach) -> Span:
        """The least and the greatest value of every number, the derived ones too."""
        span = Span(reach.low.copy(), reach.high.copy())
        for at, formula in self.formulas.items():
            sources = Span(*(ends[:, self.sources[at]] for ends in span))
            moves = sources.moves(reach.numbers[:, self.sources[at]]).any(1) & self._follows(at, reach, sources.low)
            least, most = formula.span(span)
            rounding = tolerances.SINGLE_FORMULA if self.singles[at] else tolerances.DOUBLE_FORMULA
            own = reach.numbers[:, at]
            with np.errstate(invalid="ignore"):
                span.low[:, at] = np.where(moves, np.fmin(own, np.fmin(least, least - rounding * np.abs(least))), own)
                span.high[:, at] = np.where(moves, np.fmax(own, np.fmax(most, most + rounding * np.abs(most))), own)
        return Span(*(ends.clip(-tolerances.LARGEST, tolerances.LARGEST) for ends in span))

    def _follows(self, at: int, reach: Reach, sources: np.ndarray) -> np.ndarray:
        """Whether the formula applies in each row, when its sources have these values."""
        may_change = self.fill_blanks | ~np.isnan(reach.numbers[:, at])
        return may_change & ~np.isnan(sources).any(1)
