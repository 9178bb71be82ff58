"""Relations between a row's cells, such as `paid <= billed` or `cards > 0 => limit > 0`."""

from typing import NamedTuple

import numpy as np

from sparring_tabular.constraints import tolerances
from sparring_tabular.constraints.cells import CellLimits
from sparring_tabular.constraints.programme import Change, RowProgramme
from sparring_tabular.constraints.rows import Cells, Reach
from sparring_tabular.constraints.rule import Repair, Rule
from sparring_tabular.formulas import Clause, Comparison, Linear, NumberCell, parse_relation


class Pair(NamedTuple):
    """The positions of two numeric columns, of which the first may not pass the second."""

    smaller: int
    larger: int


class _Limit(NamedTuple):
    """A comparison in a programme: it holds while the change of its excess is at most `room`."""

    change: Change
    room: float


class Relation(Rule):
    """Every clause holds. A comparison with a blank holds, and a row that already breaks one may not do so by more.

    Args:
        pair: if it only compares two columns.
    """

    turn = 3

    def __init__(self, limits: CellLimits, text: str, clauses: list[Clause], pair: Pair | None = None) -> None:
        super().__init__(limits)
        self.text = text
        self.clauses = clauses
        self.pair = pair

    @classmethod
    def stated(cls, limits: CellLimits) -> list[Rule]:
        names = [column.name for column in limits.schema.numeric]
        rules: list[Rule] = []
        for text in limits.threat.relations:
            if named := limits.threat.pair_in(text, names):
                pair = Pair(*map(names.index, named))
                rules.append(
                    cls(limits, text, [(Comparison(NumberCell(pair.smaller), NumberCell(pair.larger)),)], pair)
                )
            else:
                rules.append(cls(limits, text, parse_relation(text, limits.schema)))
        return rules

    def words(self) -> list[str]:
        return [f"Kept true: {self.text}."]

    def joined(self) -> list[frozenset[int]]:
        return [frozenset().union(*(each.excess.columns for each in clause)) for clause in self.clauses]

    def breaks(self, reach: Reach, cells: Cells) -> np.ndarray:
        return np.any([self._breaks(clause, reach, cells) for clause in self.clauses], axis=0)

    def _breaks(self, clause: Clause, reach: Reach, cells: Cells) -> np.ndarray:
        pairs = zip(clause, self._allowances(clause, reach), strict=True)
        return np.all([each.excess(*cells) > allowance for each, allowance in pairs], axis=0)

    def _allowances(self, clause: Clause, reach: Reach) -> list[np.ndarray]:
        """The greatest excess at which each comparison counts as holding."""
        excesses = [each.excess(*reach.cells) for each in clause]
        excesses = [np.abs(excess) if each.equality else excess for each, excess in zip(clause, excesses, strict=True)]
        zeros = [self._zero(each, reach) for each in clause]
        already_broken = np.all([excess > zero for excess, zero in zip(excesses, zeros, strict=True)], axis=0)
        return [
            zero if each.premise else np.where(already_broken, excess + self._same_gap(each, zero, reach), zero)
            for each, excess, zero in zip(clause, excesses, zeros, strict=True)
        ]

    def _same_gap(self, comparison: Comparison, zero: np.ndarray, reach: Reach) -> np.ndarray:
        """By how much rounding may widen a gap that stays the same: 0.05 - 0.02 is above 0.04 - 0.01."""
        grid = self.limits.grid
        columns = [at for at in sorted(comparison.excess.columns) if grid.density[at] > 1]
        ends = np.fmax(np.abs(reach.low[:, columns]), np.abs(reach.high[:, columns]))
        rounding = np.minimum(tolerances.last_digit(ends, grid.singles[columns]), 0.2 / grid.density[columns])
        return np.maximum(zero, np.nansum(rounding, axis=1))

    def _zero(self, comparison: Comparison, reach: Reach) -> np.ndarray:
        """The excess that counts as 0. Sums such as 0.1 + 0.2 are inexact, but comparing two cells is not."""
        size = np.zeros(len(reach.numbers))
        if comparison.has_arithmetic:
            columns = sorted(comparison.excess.columns)
            single = comparison.equality and self.limits.grid.singles[columns].any()
            share = tolerances.SINGLE_FORMULA if single else tolerances.SAME
            size = share * (np.nansum(np.abs(reach.numbers[:, columns]), axis=1) + self.limits.units[columns].sum())
        return np.nextafter(-size, -np.inf) if comparison.strict else size

    def repair(self, repair: Repair) -> None:
        """Move the cells of one comparison until it holds: first the conclusion's, and later the others'."""
        limits = self.limits
        numbers = repair.cells.numbers
        for clause in self.clauses:
            limits.derived.recompute(repair.reach, numbers)
            rows = np.flatnonzero(self._breaks(clause, repair.reach, repair.cells))
            if len(rows) == 0:
                continue
            some = Repair(repair.reach[rows], repair.cells.of(rows), repair.priority[rows])
            place = -1 - repair.attempt % len(clause)
            comparison = clause[place]
            columns = np.array([at for at in sorted(limits.derived.roots(comparison.excess)) if limits.moves[at]], int)
            if (form := limits.derived.linear(comparison.excess)) is not None:
                self._push(comparison, form, columns, self._allowances(clause, some.reach)[place], some)
                numbers[rows] = some.cells.numbers
            else:  # Only going back is sure to help.
                moved = some.cells.numbers
                moved[:, columns] = (moved[:, columns] + some.reach.numbers[:, columns]) / 2
                numbers[rows] = limits.snapped(some.reach, moved)

    def _push(
        self, comparison: Comparison, form: Linear, columns: np.ndarray, allowance: np.ndarray, repair: Repair
    ) -> None:
        """Each row's `columns` give way in turn, by as much as its excess is over the allowance."""
        limits = self.limits
        grid = limits.grid
        slopes = np.array([form.factors.get(NumberCell(at), np.inf) for at in columns.tolist()])
        rows = np.arange(len(allowance))
        for turn in np.argsort(repair.priority[:, columns], axis=1, kind="stable").T:
            reach = repair.reach[rows]
            moved = limits.derived.recompute(reach, repair.cells.numbers[rows])
            excess = comparison.excess(moved, repair.cells.codes[rows])
            aim = allowance[rows]
            over = excess > aim
            if not over.any():
                break
            at = columns[turn[rows]]
            slope = slopes[turn[rows]]
            aim = np.where(aim < 0, aim - tolerances.STRICT * limits.units[at] * np.abs(slope), aim)
            with np.errstate(invalid="ignore"):
                change = np.where(over, np.nan_to_num((aim * (1 - tolerances.BUDGET) - excess) / slope), 0)
            # Rounding must not stop short: go on by just under half a step, or by the last digit of a real number.
            cells = np.arange(len(rows)), at
            last_digit = tolerances.last_digit(moved[cells] + change, grid.singles[at]) / 2
            beyond = np.where(grid.has_steps[at], 0.499 / grid.density[at], last_digit * (not comparison.equality))
            moved[cells] += change + np.sign(change) * beyond
            repair.cells.numbers[rows] = limits.snapped(reach, moved)
            rows = rows[over]

    def add_to(self, programme: RowProgramme) -> None:
        for clause in self.clauses:
            self._add_clause(clause, programme)

    def _add_clause(self, clause: Clause, programme: RowProgramme) -> None:
        """A cell stays blank, or a comparison holds. Each has a switch, and when that is off it asks nothing."""
        possible = []
        for comparison, (allowance,) in zip(clause, self._allowances(clause, programme.reach), strict=True):
            (present,) = comparison.excess(programme.anchor, programme.reach.codes)
            change = programme.change_of(comparison.excess)
            if change is None or np.isnan(present):
                return
            room = _room(comparison, change, present, allowance)
            keeps_inside = not (change.step or comparison.equality) and (comparison.strict or len(clause) == 1)
            margin = programme.margin * change.most
            if keeps_inside and not 0 <= room < margin:  # The margin must not exclude the row as it is.
                room -= margin
            if margin and change.step and comparison.strict and allowance < 0:
                # Rounding may have left the limit itself among the steps, where no candidate would be allowed.
                room = min(room, (np.ceil((-present - change.blur - change.noise) / change.step) - 1) * change.step)
            always_holds = room >= change.most if change.terms else present <= allowance + change.blur
            if always_holds:
                return
            if change.terms and room >= -2 * change.most:
                possible.append(_Limit(change, room))
        blanks = sorted({blank for comparison in clause for blank in programme.blanks_in(comparison.excess)})
        if not possible and not blanks:
            return
        switches = programme.solver.variables(len(possible), whole=True)
        programme.solver.constraint([*switches, *blanks], 1, low=1)
        for switch, (change, room) in zip(switches, possible, strict=True):
            unit = change.step or change.most
            weights = np.append(change.weights, change.most - room) / unit
            programme.solver.constraint(
                [*change.variables, switch], weights, high=(change.most - change.constant) / unit
            )


def _room(comparison: Comparison, change: Change, present: float, allowance: float) -> float:
    """By how much an excess that is now `present` may grow. It errs on the side of more."""
    room = allowance - present + change.blur + change.noise
    if not change.step:
        return room
    if comparison.strict and allowance < 0 and not change.blur:
        steps = -present / change.step
        if abs(steps - round(steps)) < tolerances.TOUCHING * (1 + abs(steps)):
            return (round(steps) - 1) * change.step  # Whole steps stop one short of a limit that they may not touch.
        room = change.noise - present
    return np.floor(room / change.step + tolerances.STEP) * change.step
