"""What an attacker pays for a changed row."""

import numpy as np

from sparring_tabular.constraints import tolerances
from sparring_tabular.constraints.grid import Grid
from sparring_tabular.constraints.rows import Cells
from sparring_tabular.formulas import Span
from sparring_tabular.schema import Schema
from sparring_tabular.threat import ThreatModel


class Prices:
    """A number costs its price for each unit that it moves, and a category its price for any change.

    Filling a blank number is free, as is a derived cell. ε scales what the attacker may spend, and nothing else.

    Attributes:
        numbers, categories: the price of each column; 0 for one that has none.
        spend: what the attacker may pay at `budget_eps`. Where no limit is stated it is the price of crossing every
            range, which only serves to scale a smaller ε.
    """

    def __init__(self, schema: Schema, threat: ThreatModel, budget_eps: float, grid: Grid, widths: np.ndarray) -> None:
        self.grid = grid
        self.budget_eps = budget_eps
        self.numbers = np.array([threat.prices.get(column.name, 0) for column in schema.numeric], float)
        self.categories = np.array([threat.prices.get(column.name, 0) for column in schema.categorical], float)
        self.is_limited = threat.spend is not None
        dearest = float(self.numbers @ widths + self.categories.sum())
        self.spend = dearest if threat.spend is None else threat.spend

    def spend_at(self, eps: float | np.ndarray) -> np.ndarray:
        share = np.asarray(eps / self.budget_eps)
        return np.where(self.is_limited | (share < 1), self.spend * share, np.inf)

    def eps_for(self, price: float | np.ndarray) -> np.ndarray:
        """The ε at which the attacker may spend that much."""
        return np.asarray(price) * (self.budget_eps / self.spend if self.spend else 0.0)

    def affordable(self, money: np.ndarray) -> np.ndarray:
        """How far that much moves each number. It broadcasts to [rows, numeric columns]."""
        is_free = self.numbers == 0
        return np.where(is_free, np.inf, money / np.where(is_free, 1, self.numbers))

    def distances(self, before: np.ndarray, after: np.ndarray, at: int | slice = slice(None)) -> np.ndarray:
        """In the units that people mean: a step of a cent is 0.01, though float32 makes it a little more or less."""
        grid = self.grid
        distances = np.nan_to_num(np.abs(after - before))
        distances = np.where(grid.has_steps[at], np.round(distances * grid.density[at]) / grid.density[at], distances)
        if not grid.values:
            return distances
        rounding = tolerances.last_digit(np.nan_to_num(np.maximum(np.abs(before), np.abs(after))), grid.singles[at])
        return (distances - rounding * grid.is_listed[at]).clip(0)

    def of_cells(self, before: Cells, after: Cells) -> np.ndarray:
        """What each cell's change costs, [rows, columns]."""
        numbers = self.numbers * self.distances(before.numbers, after.numbers)
        return np.column_stack([numbers, self.categories * (before.codes != after.codes)])

    def paid(self, before: Cells, after: Cells) -> np.ndarray:
        """What each row's changes cost."""
        return self.of_cells(before, after).sum(1)

    def of_spans(self, at: int, own: float, spans: Span) -> np.ndarray:
        """The least that it costs to take one number from its own value into each span."""
        return self.numbers[at] * self.distances(np.array(own), np.clip(own, *spans), at)
