"""Tied columns keep to combinations that have been seen."""

from collections.abc import Sequence

import numpy as np

from sparring.core.examples import checksum
from sparring_tabular.constraints import tolerances
from sparring_tabular.constraints.cells import CellLimits
from sparring_tabular.constraints.programme import RowProgramme
from sparring_tabular.constraints.rows import Cells, Reach
from sparring_tabular.constraints.rule import Repair, Rule

CELLS_AT_ONCE = 4_000_000
LEAST_PRIORITY = 1e-3  # So that a repair changes few cells, even among those that do not matter.


class Tie(Rule):
    """The cells stay as they are, or take a combination in `seen`. There a blank number is infinity."""

    turn = 1

    def __init__(self, limits: CellLimits, names: Sequence[str]) -> None:
        super().__init__(limits)
        self.names = names
        self.columns: list[int] = [limits.schema.used.index(name) for name in names]
        self.seen = limits.schema.combinations_of(names)
        self.count = len(limits.schema.numeric)

    @classmethod
    def stated(cls, limits: CellLimits) -> list[Rule]:
        return [cls(limits, group) for group in limits.threat.tied]

    def words(self) -> list[str]:
        return [f"{' and '.join(self.names)} keep to combinations that have been seen."]

    def identity(self) -> list[str]:
        """By the categories' names, as their codes differ from model to model."""
        categorical = self.limits.schema.categorical

        def cell(at: int, value: float) -> str:
            is_category = at >= self.count and value >= 0
            return categorical[at - self.count].categories[int(value)] if is_category else f"{value:.7g}"

        combinations = sorted(list(map(cell, self.columns, row)) for row in self.seen.tolist())
        return [
            f"{', '.join(self.names)} take {len(combinations)} combinations ({checksum([repr(combinations).encode()])})"
        ]

    def joined(self) -> list[frozenset[int]]:
        return [frozenset(self.columns)]

    def _combination(self, cells: Cells) -> np.ndarray:
        parts = [cells.numbers[:, at] if at < self.count else cells.codes[:, at - self.count] for at in self.columns]
        values = np.column_stack(parts).astype(float)
        return np.where(np.isnan(values), np.inf, values) + 0.0  # Adding 0 turns -0.0 into 0.0.

    def breaks(self, reach: Reach, cells: Cells) -> np.ndarray:
        after = self._combination(cells)
        changed = (self._combination(reach.cells) != after).any(1)
        return changed & ~np.isin(_keys(after), _keys(self.seen))

    def _reachable(self, reach: Reach) -> np.ndarray:
        """Whether each row can take each combination that has been seen, [rows, combinations]."""
        own = self._combination(reach.cells)
        possible = np.ones((len(own), len(self.seen)), bool)
        for place, at in enumerate(self.columns):
            values = self.seen[:, place]
            if at < self.count:
                can = (values >= reach.low[:, at, None]) & (values <= reach.high[:, at, None])
            else:
                block = at - self.count
                can = reach.free[:, block, None] & np.isin(values, self.limits.categories_of(block))
            possible &= can | (values == own[:, place, None])
        return possible

    def repair(self, repair: Repair) -> None:
        """Take the combination that keeps most of what matters."""
        untied = np.flatnonzero(self.breaks(repair.reach, repair.cells))
        for rows in np.array_split(untied, 1 + len(untied) * self.seen.size // CELLS_AT_ONCE):
            reach = repair.reach[rows]
            wanted = self._combination(repair.cells.of(rows))
            priority = LEAST_PRIORITY + repair.priority[rows][:, None, self.columns].clip(0)
            cost = ((self.seen != wanted[:, None]) * priority).sum(2)
            cost[~self._reachable(reach)] = np.inf
            has_one = np.isfinite(cost).any(1)
            chosen = np.where(has_one[:, None], self.seen[cost.argmin(1)], self._combination(reach.cells))
            for at, values in zip(self.columns, chosen.T, strict=True):
                if at < self.count:
                    repair.cells.numbers[rows, at] = np.where(np.isinf(values), np.nan, values)
                else:
                    repair.cells.codes[rows, at - self.count] = values

    def add_to(self, programme: RowProgramme) -> None:
        """One combination is chosen: the row's own, or one that has been seen."""
        solver = programme.solver
        reachable = self.seen[self._reachable(programme.reach)[0]]
        combinations = np.unique(np.vstack([self._combination(programme.reach.cells), reachable]), axis=0)
        chosen = solver.variables(len(combinations), whole=True)
        solver.constraint(chosen, 1, low=1, high=1)
        for at, values in zip(self.columns, combinations.T, strict=True):
            if at not in programme.choices:
                continue
            if at < self.count:
                self._moves_to(programme, at, values, chosen)
            choices = programme.choices[at]
            for low, high, variable in zip(choices.low, choices.high, choices.variables, strict=True):
                fitting = chosen[np.isinf(values) if np.isnan(low) else (values >= low) & (values <= high)]
                solver.constraint([variable, *fitting], [-1] + [1] * len(fitting), low=0, high=0)

    def _moves_to(self, programme: RowProgramme, at: int, values: np.ndarray, chosen: np.ndarray) -> None:
        """The number's move is the one to its value in the chosen combination."""
        variable, unit = programme.move(at)
        anchor = programme.anchor[0, at]
        values = np.where(np.isinf(values), anchor, values)
        moves = (values - anchor) / unit
        if self.limits.grid.has_steps[at]:
            noise = tolerances.last_digit(np.abs(values) + abs(anchor), self.limits.grid.singles[at]) / unit
            moves = np.where(np.abs(moves - moves.round()) < tolerances.ON_STEP + noise, moves.round(), moves)
        programme.solver.constraint([variable, *chosen], [-1, *moves], low=0, high=0)


def _keys(combinations: np.ndarray) -> np.ndarray:
    """Each row as one value."""
    return np.ascontiguousarray(combinations).view(f"V{8 * combinations.shape[1]}").ravel()
