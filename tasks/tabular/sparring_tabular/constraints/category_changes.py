"""Only so many of a row's categorical cells change."""

import numpy as np

from sparring.core.examples import checksum
from sparring_tabular.constraints.cells import CellLimits
from sparring_tabular.constraints.programme import RowProgramme
from sparring_tabular.constraints.rows import Cells, Reach
from sparring_tabular.constraints.rule import Repair, Rule


class CategoryChanges(Rule):
    turn = 2
    repairs_at_once = True

    def __init__(self, limits: CellLimits) -> None:
        super().__init__(limits)
        self.most = limits.threat.category_changes

    @classmethod
    def stated(cls, limits: CellLimits) -> list[Rule]:
        return [cls(limits)] if limits.schema.categorical else []

    def breaks(self, reach: Reach, cells: Cells) -> np.ndarray:
        return (cells.codes != reach.codes).sum(1) > self.most

    def repair(self, repair: Repair) -> None:
        """Keep the changes of the highest priority."""
        rows = np.flatnonzero(self.breaks(repair.reach, repair.cells))
        if len(rows) == 0:
            return
        own = repair.reach.codes[rows]
        wanted = repair.cells.codes[rows]
        priority = repair.priority[rows, -own.shape[1] :]
        order = np.argsort(np.where(wanted != own, -priority, np.inf), axis=1, kind="stable")
        repair.cells.codes[rows] = np.where(np.argsort(order, axis=1) < self.most, wanted, own)

    def add_to(self, programme: RowProgramme) -> None:
        kept = [choices.variables[0] for column, choices in programme.choices.items() if column >= programme.count]
        if len(kept) > self.most:
            programme.solver.constraint(kept, 1, low=len(kept) - self.most)

    def identity(self) -> list[str]:
        limits = self.limits
        parts = []
        for block in np.flatnonzero(limits.changeable).tolist():
            column = limits.schema.categorical[block]
            codes = limits.categories_of(block)
            categories = checksum([repr(sorted(column.categories)).encode(), repr(codes[codes < 0].tolist()).encode()])
            blanks = "filled" if limits.leaves_blank[block] else "kept"
            parts.append(f"{column.name} takes one of {len(codes)} categories ({categories}); blanks are {blanks}")
        return [*parts, f"{min(self.most, len(parts))} category change(s)"] if parts else []

    def words(self) -> list[str]:
        limits = self.limits
        if limits.threat.move_one_hot:
            return []
        if not limits.changeable.any():
            return ["Categories do not change."]
        changes = f"Up to {self.most} categorical cell(s) may change"
        if limits.threat.new_categories:
            return [f"{changes}, to any category, a new one or a blank."]
        known = f"{changes}, but only to a category of the model or of {limits.seen_in}"
        blocks = np.flatnonzero(limits.changeable & limits.leaves_blank).tolist()
        if not blocks:
            return [f"{known}, and never to or from a blank."]
        both_ways = [block for block in blocks if limits.categories_of(block).min() < 0]
        lists = {
            "Blank is one more category in": both_ways,
            "A blank category may be filled in": [block for block in blocks if block not in both_ways],
        }
        names = [column.name for column in limits.schema.categorical]
        blanks = [f"{title} {', '.join(names[block] for block in some)}." for title, some in lists.items() if some]
        return [f"{known}.", *blanks]
