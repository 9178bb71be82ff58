"""Derived columns follow their sources."""

import numpy as np

from sparring_tabular.constraints import tolerances
from sparring_tabular.constraints.cells import CellLimits
from sparring_tabular.constraints.programme import Change, RowProgramme
from sparring_tabular.constraints.relations import Relation
from sparring_tabular.constraints.rows import Cells, Reach
from sparring_tabular.constraints.rule import Repair, Rule
from sparring_tabular.formulas import Comparison, Constant, NumberCell


class DerivedColumns(Rule):
    turn = 9
    repairs_at_once = True

    @classmethod
    def stated(cls, limits: CellLimits) -> list[Rule]:
        """A derived column's stated range limits its sources, and so is a relation."""
        rules: list[Rule] = [cls(limits)] if limits.derived else []
        for at in limits.derived:
            name = limits.schema.numeric[at].name
            if name not in limits.threat.ranges:
                continue
            low, high = (float(ends[at]) for ends in limits.ranges)
            if np.isfinite(low):
                rules.append(Relation(limits, f"{name} >= {low:g}", [(Comparison(Constant(low), NumberCell(at)),)]))
            if np.isfinite(high):
                rules.append(Relation(limits, f"{name} <= {high:g}", [(Comparison(NumberCell(at), Constant(high)),)]))
        return rules

    def breaks(self, reach: Reach, cells: Cells) -> np.ndarray:
        columns = list(self.limits.derived)
        given = cells.numbers[:, columns]
        expected = self.limits.derived.recompute(reach, cells.numbers.copy())[:, columns]
        stays_blank = np.isnan(given) & np.isnan(expected) & np.isnan(reach.numbers[:, columns])
        return ~np.all(tolerances.same_numbers(expected, given, self.limits.units[columns]) | stays_blank, axis=1)

    def repair(self, repair: Repair) -> None:
        self.limits.derived.recompute(repair.reach, repair.cells.numbers)

    def add_to(self, programme: RowProgramme) -> None:
        for at in self.limits.derived:
            if at in programme.choices and (change := programme.number_change(at)) is not None:
                _lies_in_its_span(programme, at, change)
                self._blank_with_its_sources(programme, at)

    def _blank_with_its_sources(self, programme: RowProgramme, at: int) -> None:
        """It is filled once all of them are. Only for a linear formula, which has a value wherever they have."""
        if (blank := programme.choices[at].blank) is None:
            return
        sources = programme.blanks_in(self.limits.derived.formulas[at])
        programme.solver.constraint([blank, *sources], [-1] + [1] * len(sources), low=0)
        for source in sources:
            programme.solver.constraint([blank, source], [1, -1], low=0)

    def joined(self) -> list[frozenset[int]]:
        derived = self.limits.derived
        return [derived.roots(formula) | {at} for at, formula in derived.formulas.items()]

    def words(self) -> list[str]:
        return [f"{name} is recomputed as {formula}." for name, formula in self.limits.threat.derived.items()]


def _lies_in_its_span(programme: RowProgramme, at: int, change: Change) -> None:
    choices = programme.choices[at]
    blur = change.blur + change.noise
    unit = change.most + blur
    if choices.width > tolerances.WIDEST * unit:
        return
    margin = np.minimum(programme.margin * unit, (choices.high - choices.low) / 2)
    anchor = programme.anchor[0, at]
    # While it is blank, its sources may be anywhere.
    low = np.nan_to_num(choices.low + margin - anchor, nan=-unit)
    high = np.nan_to_num(choices.high - margin - anchor, nan=unit)
    variables = [*change.variables, *choices.variables]
    programme.solver.constraint(variables, np.append(change.weights, -low) / unit, low=-blur / unit)
    programme.solver.constraint(variables, np.append(change.weights, -high) / unit, high=blur / unit)
