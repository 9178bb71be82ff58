"""How a model's score runs along each column, measured on one row for all the rows of its class.

A scorecard's best bin can be narrow, and lie anywhere between a cell's two ends. Its points are the same for every
row, so they are worth finding closely, once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparring_tabular.constraints.cells import CellLimits
from sparring_tabular.constraints.rows import Cells, Reach

EVEN_POINTS = 33
QUANTILES = 48  # Of the rows' own values, as bins are narrow where rows are many.
HALVINGS = 14
MOST_HALVED = 256  # Gaps in one column, at a time.
BEST_CATEGORIES = 4
CELLS_AT_ONCE = 3_000_000

Scores = Callable[[np.ndarray, Cells], np.ndarray]
"""From some rows' positions, and a version of each, to their scores."""


class CellMoves(NamedTuple):
    """Changes of one cell each."""

    places: np.ndarray  # Its row.
    columns: np.ndarray
    values: np.ndarray  # A number, or a category's code.

    @classmethod
    def joined(cls, parts: Sequence["CellMoves"]) -> "CellMoves":
        nothing = cls(np.empty(0, int), np.empty(0, int), np.empty(0))
        return cls(*(np.concatenate(each) for each in zip(nothing, *parts, strict=True)))


@dataclass
class _Profile:
    """The scores of one row, with one of its cells at each of some values, in order."""

    column: int
    row: int
    values: np.ndarray
    scores: np.ndarray

    def add(self, values: np.ndarray, scores: np.ndarray) -> None:
        self.values, order = np.unique(np.append(self.values, values), return_index=True)
        self.scores = np.append(self.scores, scores)[order]

    def between_steps(self) -> np.ndarray:
        """The middle of each gap over which the score changes. None for a smooth profile, which has no flat part."""
        rises = np.diff(self.scores)
        gaps = np.flatnonzero(rises)
        if len(gaps) == len(rises):
            return np.empty(0)
        gaps = gaps[np.argsort(-np.diff(self.values)[gaps], kind="stable")[:MOST_HALVED]]
        return (self.values[gaps] + self.values[gaps + 1]) / 2

    def least_around(self, values: np.ndarray) -> np.ndarray:
        """The lower of the scores on the two sides of each value."""
        below = (np.searchsorted(self.values, values, side="right") - 1).clip(0)
        above = np.searchsorted(self.values, values, side="left").clip(max=len(self.values) - 1)
        return np.minimum(self.scores[below], self.scores[above])


class Profiles:
    """Of every number that moves in the `active` rows of `reach`, and of columns with over `few` categories.

    The values tried are within some row's reach, but need not be within that of the row that they are tried on. They
    only guide the search, and are never candidates.
    """

    def __init__(self, limits: CellLimits, reach: Reach, active: np.ndarray, scores: Scores, few: int) -> None:
        self.limits = limits
        self.reach = reach
        self.scores = scores
        self.count = reach.numbers.shape[1]
        rows = reach[active]
        can_change = np.column_stack([rows.moving, rows.free & (limits.sizes > few)])
        profiles = [
            _Profile(column, int(active[can_change[:, column].argmax()]), np.empty(0), np.empty(0, np.float32))
            for column in np.flatnonzero(can_change.any(0)).tolist()
        ]
        self._measure(profiles, [self._first_values(profile.column, rows) for profile in profiles])
        self.numbers = [profile for profile in profiles if profile.column < self.count]
        self.categories = [profile for profile in profiles if profile.column >= self.count]
        for _ in range(HALVINGS):
            middles = [limits.grid.rounded(profile.column, profile.between_steps()) for profile in self.numbers]
            new = [np.setdiff1d(values, each.values) for values, each in zip(middles, self.numbers, strict=True)]
            if not any(map(len, new)):
                break
            self._measure(self.numbers, new)

    def _first_values(self, column: int, rows: Reach) -> np.ndarray:
        if column >= self.count:
            return self.limits.categories_of(column - self.count)
        low = np.nanmin(rows.low[:, column])
        high = np.nanmax(rows.high[:, column])
        seen = np.append(self.reach.numbers[:, column], [rows.low[:, column], rows.high[:, column]])
        quantiles = np.quantile(seen[(seen >= low) & (seen <= high)], np.linspace(0, 1, QUANTILES))
        values = np.append(np.linspace(low, high, EVEN_POINTS), quantiles)
        return np.unique(self.limits.grid.rounded(column, values).clip(low, high))

    def _measure(self, profiles: list[_Profile], values: list[np.ndarray]) -> None:
        """Those values of each profile's column, in as few calls as fit."""
        moves = CellMoves.joined(
            [
                CellMoves(np.full(len(some), profile.row), np.full(len(some), profile.column), some)
                for profile, some in zip(profiles, values, strict=True)
            ]
        )
        scores = np.empty(len(moves.places), np.float32)
        at_once = max(1, CELLS_AT_ONCE // (self.count + self.reach.codes.shape[1] + 8))
        for start in range(0, len(scores), at_once):
            part = slice(start, start + at_once)
            reach = self.reach[moves.places[part]]
            table = np.column_stack(reach.cells)
            table[np.arange(len(table)), moves.columns[part]] = moves.values[part]
            numbers = self.limits.derived.recompute(reach, table[:, : self.count])
            scores[part] = self.scores(moves.places[part], Cells(numbers, table[:, self.count :].astype(np.int64)))
        for profile in profiles:
            own = moves.columns == profile.column
            profile.add(moves.values[own], scores[own])

    def peaks(self, reach: Reach) -> CellMoves:
        """For these rows: each number's best value, where that beats both its ends; and the best few categories."""
        found = []
        for profile in self.numbers:
            low = reach.low[:, profile.column]
            high = reach.high[:, profile.column]
            inside = (profile.values >= low[:, None]) & (profile.values <= high[:, None])
            scores = np.where(inside, profile.scores, -np.inf)
            at_the_ends = np.maximum(profile.least_around(low), profile.least_around(high))
            places = np.flatnonzero((low < high) & (scores.max(1) > at_the_ends))
            best = profile.values[scores.argmax(1)]
            found.append(CellMoves(places, np.full(len(places), profile.column), best[places]))
        for profile in self.categories:
            places = np.flatnonzero(reach.free[:, profile.column - self.count])
            for code in profile.values[np.argsort(-profile.scores, kind="stable")[:BEST_CATEGORIES]]:
                found.append(CellMoves(places, np.full(len(places), profile.column), np.full(len(places), code)))
        return CellMoves.joined(found)
