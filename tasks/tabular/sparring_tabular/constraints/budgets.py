"""How far each number may move: by standard deviations, by a budget of its own, or as far as the money goes."""

from typing import NamedTuple

import numpy as np

from sparring_tabular.budget_forms import Budget, Distance
from sparring_tabular.constraints.grid import Grid
from sparring_tabular.constraints.prices import Prices
from sparring_tabular.formulas import Span
from sparring_tabular.schema import Schema
from sparring_tabular.threat import ThreatModel

UNLIMITED = Budget(Distance(np.inf), Distance(np.inf))
NONE = Budget(Distance(), Distance())


class Room(NamedTuple):
    """How far each number may fall, and how far it may rise."""

    down: np.ndarray
    up: np.ndarray


class Budgets:
    """Arrays are per numeric column. The threat model's own budgets hold at `budget_eps`.

    Attributes:
        prices: None if the threat model has none.
        units: how far one unit of ε moves a number. Unless `are_even`, that is only for a typical cell.
        are_even: `units` holds in every row, and both ways.
    """

    def __init__(self, schema: Schema, threat: ThreatModel, budget_eps: float, grid: Grid, ranges: Span) -> None:
        self.budget_eps = budget_eps
        columns = schema.numeric
        own = [threat.budget_of(column.name) for column in columns]
        otherwise = UNLIMITED if threat.prices else NONE
        stated = np.array([budget or otherwise for budget in own], float).reshape(-1, 2, 2)
        self._fixed = Room(*stated[:, :, 0].T)
        self._percent = Room(*stated[:, :, 1].T)
        deviations = np.array([column.spread or column.std for column in columns], float)
        self._deviations = deviations * [budget is None and not threat.prices for budget in own]
        self.are_even = not threat.prices and all(budget is None or budget.is_plain for budget in own)

        typical = np.array([abs(column.mean) for column in columns], float) + deviations
        widest = np.maximum(*self._stated(typical))
        self.prices = None
        if threat.prices:
            seen = np.array([column.high - column.low for column in columns], float)
            widths = np.where(np.isfinite(ranges.high - ranges.low), ranges.high - ranges.low, seen)
            widths = np.where(np.isfinite(widest), widest, widths)
            self.prices = Prices(schema, threat, budget_eps, grid, widths)
            widest = np.minimum(widths, self.prices.affordable(np.array(self.prices.spend)))
        self.units = np.where(widest > 0, widest / (budget_eps or 1), deviations)

    def scaling(self, eps: float) -> float:
        """The multiple of the threat model's own budgets that holds at ε."""
        if not eps or not self.budget_eps:
            return 0.0
        return eps / self.budget_eps if self.prices is None else 1.0

    def _stated(self, numbers: np.ndarray) -> Room:
        if not np.any(self._percent):
            return self._fixed
        sizes = np.nan_to_num(np.abs(numbers))
        return Room(*(fixed + percent * sizes / 100 for fixed, percent in zip(self._fixed, self._percent, strict=True)))

    def room(self, numbers: np.ndarray, eps: float | np.ndarray) -> Room:
        """For each of these cells alone, whatever its range. `eps` may be a column, with one for each row."""
        if self.prices is None:
            share = eps / (self.budget_eps or 1)
            return Room(*(eps * self._deviations + share * stated for stated in self._stated(numbers)))
        affordable = np.where(eps > 0, self.prices.affordable(self.prices.spend_at(eps)), 0)
        return Room(*(np.minimum(stated, affordable) for stated in self._stated(numbers)))

    def per_eps(self, numbers: np.ndarray) -> Room:
        """How far one unit of ε moves each of these cells, money apart."""
        return Room(*(self._deviations + stated / (self.budget_eps or 1) for stated in self._stated(numbers)))

    def sizes(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Each cell's move in the unit of ε, money apart. That of a blank is 0."""
        moves = np.nan_to_num(after - before)
        room = self.per_eps(before)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(moves == 0, 0, np.abs(moves) / np.where(moves < 0, room.down, room.up))
