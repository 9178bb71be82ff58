"""One row's integer programme, as a rule sees it: each cell's choices, and how much a formula changes with them.

What a rule cannot write exactly it leaves out or loosens, so that a proof stays a proof. Constraints are written in
whatever scale is natural: conditioning them is the solver's job.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from sparring_tabular.constraints import tolerances
from sparring_tabular.constraints.cells import CellLimits
from sparring_tabular.constraints.rows import Reach
from sparring_tabular.formulas import Formula, HasCategory


class Solver(Protocol):
    def variables(self, count: int, low: float = 0.0, high: float = 1.0, *, whole: bool = False) -> np.ndarray:
        """The numbers of so many new variables."""

    def constraint(self, variables: ArrayLike, weights: ArrayLike, low: float = -np.inf, high: float = np.inf) -> None:
        """The sum of these variables, times their weights, lies from `low` to `high`."""


@dataclass(frozen=True)
class ColumnChoices:
    """What one cell can become. Exactly one of `variables` is 1.

    A number has spans, in order, after one of NaN if it is blank. A category has codes as both ends, its own first.
    """

    low: np.ndarray
    high: np.ndarray
    variables: np.ndarray

    @property
    def blank(self) -> int | None:
        """The variable of a blank number that stays blank."""
        return int(self.variables[0]) if np.isnan(self.low[0]) else None

    @property
    def width(self) -> float:
        return float(self.high[-1] - np.nanmin(self.low))


class Move(NamedTuple):
    """A number is its anchor, plus this variable times this unit."""

    variable: int
    unit: float


class Term(NamedTuple):
    """A variable, less its value in the row as it is."""

    variable: int
    start: float
    width: float  # Of its range.
    whole: bool


@dataclass(frozen=True)
class Change:
    """How far a formula is from its value at the anchor: the sum of terms times their factors, give or take `blur`."""

    terms: Mapping[Term, float] = field(default_factory=dict)
    blur: float = 0.0
    size: float = 0.0  # Of the numbers that are added up on the way.

    @property
    def variables(self) -> list[int]:
        return [term.variable for term in self.terms]

    @property
    def weights(self) -> np.ndarray:
        return np.array(list(self.terms.values()), float)

    @property
    def constant(self) -> float:
        """The change is `weights` times `variables`, plus this."""
        return -sum(factor * term.start for term, factor in self.terms.items())

    @cached_property
    def most(self) -> float:
        """A bound on its size, either way."""
        return max(sum(abs(factor) * term.width for term, factor in self.terms.items()), 1e-30)

    @property
    def noise(self) -> float:
        """By which float64 may miss the formula's true value."""
        return 2 * tolerances.DOUBLE * (self.size + self.most)

    @cached_property
    def step(self) -> float:
        """It is a whole multiple of this; or 0, if it is of nothing."""
        if not self.terms or not all(term.whole for term in self.terms):
            return 0.0
        steps = np.abs(self.weights)
        multiples = steps / steps.min()
        # Over a term's whole range, the error of taking its factor for a multiple must stay well within one step.
        errors = np.abs(multiples - multiples.round()) @ [term.width for term in self.terms]
        return float(steps.min()) if errors < tolerances.STEP / 2 + self.noise / steps.min() else 0.0


class RowProgramme:
    """`reach` is that of one row.

    Args:
        choices: by position, of each column that can change. A rule about a column that has none is left out.
        inside: keep a little within the rules, which finds a candidate, and proves nothing.

    Attributes:
        margin: the share of a sum's range by which to keep within a rule.
        stays: by position, a variable that is 1 only if that number does not move at all.
    """

    def __init__(
        self, solver: Solver, limits: CellLimits, reach: Reach, choices: Mapping[int, ColumnChoices], inside: bool
    ) -> None:
        self.solver = solver
        self.limits = limits
        self.reach = reach
        self.choices = choices
        self.count = reach.numbers.shape[1]
        self.margin = tolerances.INSIDE * inside
        self.stays: dict[int, int] = {}
        self._moves: dict[int, Move] = {}
        self._changes: dict[int, Change | None] = {}

    @cached_property
    def anchor(self) -> np.ndarray:
        """The row's numbers, [1, columns], with each blank that can be filled at its least value."""
        return self.limits.derived.recompute(self.reach, self.reach.anchor)

    @cached_property
    def _moving(self) -> np.ndarray:
        return self.limits.derived.extent(self.reach).moves(self.reach.numbers)[0]

    def value_of(self, column: int, solution: np.ndarray, own: float) -> float:
        """A cell in a solution, before it is clipped to its chosen span. One that no rule reads stays near `own`."""
        if column in self.stays and solution[self.stays[column]] > 0.5:
            return own
        if column in self._moves:
            variable, unit = self._moves[column]
            return self.anchor[0, column] + solution[variable] * unit
        return self.anchor[0, column] if np.isnan(own) else own

    def blanks_in(self, formula: Formula) -> list[int]:
        """The variables that leave one of its cells blank, or a source of one."""
        columns = formula.columns | self.limits.derived.roots(formula)
        choices = (self.choices[at] for at in sorted(columns) if at in self.choices)
        return [each.blank for each in choices if each.blank is not None]

    def has_move(self, at: int) -> bool:
        """Whether a rule has read that number's value so far, and not only its span."""
        return at in self._moves

    def move(self, at: int) -> Move:
        """Of a number that has choices, and is not derived. It is 0 while a blank stays blank."""
        if at not in self._moves:
            choices = self.choices[at]
            has_steps = bool(self.limits.grid.has_steps[at])
            unit = 1 / self.limits.grid.density[at] if has_steps else choices.width or 1.0
            ends = np.nan_to_num((np.array([choices.low, choices.high]) - self.anchor[0, at]) / unit)
            low, high = ends.round() if has_steps else ends
            (variable,) = self.solver.variables(1, low.min(), high.max(), whole=has_steps)
            self.solver.constraint([variable, *choices.variables], [1, *-low], low=0)
            self.solver.constraint([variable, *choices.variables], [1, *-high], high=0)
            self._moves[at] = Move(int(variable), unit)
        return self._moves[at]

    def change_of(self, formula: Formula) -> Change | None:
        """None if it is not linear in the programme's variables."""
        if formula.linear is None:
            return None
        terms: dict[Term, float] = defaultdict(float)
        blur = 0.0
        size = abs(formula.linear.constant)
        for cell, factor in formula.linear.factors.items():
            part = self._category_change(cell) if isinstance(cell, HasCategory) else self.number_change(cell.at)
            if part is None:
                return None
            for term, weight in part.terms.items():
                terms[term] += factor * weight
            blur += abs(factor) * part.blur
            size += abs(factor) * part.size
        return Change({term: factor for term, factor in terms.items() if factor}, blur, size)

    def _category_change(self, cell: HasCategory) -> Change | None:
        choices = self.choices.get(self.count + cell.block)
        if choices is None:
            return None if self.reach.free[0, cell.block] else Change()
        start = float(self.reach.codes[0, cell.block] == cell.code)
        return Change(
            {Term(int(each), start, 1.0, whole=True): 1.0 for each in choices.variables[choices.low == cell.code]}
        )

    def number_change(self, at: int) -> Change | None:
        """That of one numeric cell, derived or not."""
        if at in self.limits.derived.formulas and at not in self._changes:
            for each in self.limits.derived:  # In order, so that a long chain of them needs no recursion.
                if each not in self._changes:
                    self._changes[each] = self._derived_change(each)
                if each == at:
                    break
        elif at not in self._changes:
            self._changes[at] = self._direct_change(at)
        return self._changes[at]

    def _direct_change(self, at: int) -> Change | None:
        size = abs(np.nan_to_num(self.anchor[0, at]))
        if at not in self.choices:
            return None if self._moving[at] else Change(size=size)
        grid = self.limits.grid
        width = self.choices[at].width
        variable, unit = self.move(at)
        rounds = grid.singles[at] and grid.has_steps[at]  # A cent is not a float32.
        blur = tolerances.SINGLE * (size + width) if rounds else 0.0
        return Change({Term(variable, 0.0, width / unit, bool(grid.has_steps[at])): unit}, blur, size)

    def _derived_change(self, at: int) -> Change | None:
        value = self.anchor[0, at]
        if not self._moving[at]:
            return Change(size=abs(np.nan_to_num(value)))
        formula = self.limits.derived.formulas[at]
        sources = self.reach.numbers[0, self.limits.derived.sources[at]]
        stands_in = np.isnan(sources).any() and not np.isnan(
            self.reach.numbers[0, at]
        )  # For a blank, until it is filled.
        if stands_in or (change := self.change_of(formula)) is None:
            return None
        # A cell that its formula does not give exactly jumps to that value once a source moves.
        jump = abs(formula(self.anchor, self.reach.codes)[0] - value)
        rounding = tolerances.SINGLE_FORMULA * (abs(value) + change.most) if self.limits.grid.singles[at] else 0.0
        blur = change.blur + jump + rounding
        return replace(change, blur=blur) if np.isfinite(blur) else None
