"""Under L2, a row's numbers share one budget. Filling a blank, like changing a category, takes none of it."""

import numpy as np

from sparring_tabular.constraints import tolerances
from sparring_tabular.constraints.cells import CellLimits
from sparring_tabular.constraints.rows import Cells, Reach
from sparring_tabular.constraints.rule import Repair, Rule

HALVINGS = 16


class SharedBudget(Rule):
    turn = 8
    repairs_at_once = True

    @classmethod
    def stated(cls, limits: CellLimits) -> list[Rule]:
        """Always, as the norm comes with each `Reach`."""
        return [cls(limits)]

    def length(self, reach: Reach, numbers: np.ndarray) -> np.ndarray:
        """Of each row's move, in the unit of ε."""
        sizes = self.limits.budgets.sizes(reach.numbers, numbers)
        return np.linalg.norm(sizes[:, self.limits.moves], axis=1)

    def breaks(self, reach: Reach, cells: Cells) -> np.ndarray:
        if reach.radius is None:
            return np.zeros(len(cells.numbers), bool)
        return self.length(reach, cells.numbers) > reach.radius * (1 + tolerances.RADIUS)

    def repair(self, repair: Repair) -> None:
        """Shorten the moves that are too long."""
        rows = np.flatnonzero(self.breaks(repair.reach, repair.cells))
        if len(rows) == 0:
            return
        reach = repair.reach[rows]
        wanted = repair.cells.numbers[rows]
        repair.cells.numbers[rows] = np.where(reach.fillable, wanted, self.furthest(reach, wanted - reach.numbers, 1.0))

    def furthest(self, reach: Reach, moves: np.ndarray, longest: float) -> np.ndarray:
        """The rows after the largest multiple of these moves that fits, once each cell is within its own limits."""
        low = np.zeros((len(moves), 1))
        high = np.full((len(moves), 1), longest)
        best = reach.numbers
        for _ in range(HALVINGS + int(np.log2(longest))):
            factor = (low + high) / 2
            tried = self.limits.snapped(reach, reach.numbers + factor * moves)
            fits = (self.length(reach, tried) <= reach.radius)[:, None]
            low = np.where(fits, factor, low)
            high = np.where(fits, high, factor)
            best = np.where(fits, tried, best)
        return best

    def words(self) -> list[str]:
        """None: the norm is named beside ε."""
        return []
