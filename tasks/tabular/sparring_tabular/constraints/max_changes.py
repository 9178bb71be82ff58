"""Only so many of a row's cells change. A derived cell only follows its sources, and does not count."""

import numpy as np

from sparring_tabular.constraints.cells import CellLimits
from sparring_tabular.constraints.programme import RowProgramme
from sparring_tabular.constraints.rows import Cells, Reach
from sparring_tabular.constraints.rule import Repair, Rule


class MaxChanges(Rule):
    turn = 6
    repairs_at_once = True

    def __init__(self, limits: CellLimits, most: int) -> None:
        super().__init__(limits)
        self.most = most

    @classmethod
    def stated(cls, limits: CellLimits) -> list[Rule]:
        most = limits.threat.max_changes
        return [] if most is None else [cls(limits, most)]

    def _counted(self, reach: Reach, cells: Cells) -> np.ndarray:
        changed = reach.changed(cells)
        changed[:, list(self.limits.derived)] = False
        return changed

    def breaks(self, reach: Reach, cells: Cells) -> np.ndarray:
        return self._counted(reach, cells).sum(1) > self.most

    def repair(self, repair: Repair) -> None:
        """Keep the changes of the highest priority."""
        changed = self._counted(repair.reach, repair.cells)
        if not (changed.sum(1) > self.most).any():
            return
        order = np.argsort(np.where(changed, -repair.precedence(), np.inf), axis=1, kind="stable")
        undone = changed & (np.argsort(order, axis=1) >= self.most)
        count = repair.reach.numbers.shape[1]
        np.copyto(repair.cells.numbers, repair.reach.numbers, where=undone[:, :count])
        np.copyto(repair.cells.codes, repair.reach.codes, where=undone[:, count:])

    def add_to(self, programme: RowProgramme) -> None:
        columns = [at for at in programme.choices if at not in self.limits.derived.formulas]
        if len(columns) > self.most:
            kept = [self._kept(programme, at) for at in columns]
            programme.solver.constraint(kept, 1, low=len(kept) - self.most)

    def _kept(self, programme: RowProgramme, at: int) -> int:
        """A variable that is 1 only if the cell stays as it is."""
        choices = programme.choices[at]
        if at >= programme.count or choices.blank is not None:
            return int(choices.variables[0])
        own = programme.reach.numbers[0, at]
        distances = np.abs(np.clip(own, choices.low, choices.high) - own)
        in_own_span = int(choices.variables[distances.argmin()])
        if not programme.has_move(at):  # Nothing then makes it move within that span.
            return in_own_span
        move, unit = programme.move(at)
        furthest = choices.width / unit + 1
        (kept,) = programme.solver.variables(1, whole=True)
        programme.solver.constraint([kept, in_own_span], [1, -1], high=0)
        for sign in (-1, 1):
            programme.solver.constraint([move, kept], [sign, furthest], high=furthest)
        programme.stays[at] = int(kept)
        return int(kept)

    def words(self) -> list[str]:
        return [
            f"At most {self.most} cell(s) of a row change{', besides the derived ones' * bool(self.limits.derived)}."
        ]
