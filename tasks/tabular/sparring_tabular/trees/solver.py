"""A mixed-integer linear programme, written a block of constraints at a time, and solved by SciPy's HiGHS.

A proof rests on the answer "infeasible". HiGHS can give that wrongly when the numbers differ much in size: it takes
weights up to 1e-9 for zero, and its tolerances are absolute. Cents beside a budget of millions are enough. So HiGHS
only ever sees a well-conditioned *relaxation* of what was written: every solution of the programme is one of the
relaxation too. "Infeasible" then holds for the programme, and a solution is a candidate that the caller must check.
"""

import time
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, sparse

MOST_STEPS = 1e5  # HiGHS takes a number within 1e-6 of a whole one for whole, so it cannot count further than this.
LEAST_WEIGHT = 1e-6  # As a share of the largest in its constraint.
SHIFT_ROUNDING = 1e-15  # The relative error of moving the variables' lower ends into a constraint's ends.
NEGLIGIBLE = 1e-10  # Far within the 1e-7 by which HiGHS lets a constraint be broken.
HIGHS_INFEASIBLE = 2


class Status(Enum):
    FOUND = auto()
    INFEASIBLE = auto()  # It is proved that there is no solution.
    UNKNOWN = auto()  # Time ran out, or the numbers are beyond the solver.


@dataclass(frozen=True)
class Result:
    status: Status
    values: np.ndarray = field(default_factory=lambda: np.empty(0))  # Of each variable, if a solution was found.


@dataclass(frozen=True)
class _Variables:
    low: np.ndarray
    high: np.ndarray
    whole: np.ndarray


@dataclass(frozen=True)
class _Constraints:
    """A term is an entry of `rows`, `variables` and `weights`. Each row's sum lies between its `low` and `high`."""

    rows: np.ndarray
    variables: np.ndarray
    weights: np.ndarray
    low: np.ndarray
    high: np.ndarray


class LinearProgramme:
    """Write it in any units. Variables are numbered from 0, and each has finite ends."""

    def __init__(self) -> None:
        self.variable_count = 0
        self.constraint_count = 0
        self._variables: list[_Variables] = []
        self._constraints: list[_Constraints] = []

    def copy(self) -> Self:
        other = type(self)()
        other.variable_count = self.variable_count
        other.constraint_count = self.constraint_count
        other._variables = list(self._variables)
        other._constraints = list(self._constraints)
        return other

    def variables(self, count: int, low: float = 0.0, high: float = 1.0, *, whole: bool = False) -> np.ndarray:
        """Add `count` variables, and return their numbers."""
        first = self.variable_count
        self._variables.append(
            _Variables(np.full(count, low, float), np.full(count, high, float), np.full(count, whole, bool))
        )
        self.variable_count += count
        return np.arange(first, first + count)

    def constraints(
        self,
        count: int,
        rows: ArrayLike,
        variables: ArrayLike,
        weights: ArrayLike,
        low: float = -np.inf,
        high: float = np.inf,
    ) -> None:
        """Add `count` sums, each between `low` and `high`. A term is an entry of `rows`, `variables` and `weights`."""
        term_rows, term_variables, term_weights = np.broadcast_arrays(rows, variables, weights)
        self._constraints.append(
            _Constraints(
                rows=term_rows.ravel() + self.constraint_count,
                variables=term_variables.ravel(),
                weights=term_weights.ravel(),
                low=np.full(count, low, float),
                high=np.full(count, high, float),
            )
        )
        self.constraint_count += count

    def constraint(self, variables: ArrayLike, weights: ArrayLike, low: float = -np.inf, high: float = np.inf) -> None:
        """Add one sum."""
        self.constraints(1, 0, variables, weights, low, high)

    def solve(self, costs: np.ndarray, deadline: float, *, optimal: bool) -> Result:
        """Look for a solution until `time.monotonic()` reaches the deadline.

        Args:
            costs: of the first variables. They lead the search towards a low total.
            optimal: go on to the lowest total, and do not stop at the first solution.
        """
        seconds = deadline - time.monotonic()
        if seconds <= 0:
            return Result(Status.UNKNOWN)
        variables = self._all_variables()
        constraints = self._all_constraints()
        is_finite = np.isfinite(variables.high - variables.low).all() and np.isfinite(constraints.weights).all()
        if not is_finite or np.isnan(constraints.low).any() or np.isnan(constraints.high).any():
            return Result(Status.UNKNOWN)

        units = _Units.of(variables)
        scaled_costs = np.pad(costs, (0, self.variable_count - len(costs))) * units.size
        answer = optimize.milp(
            scaled_costs / _power_of_two(np.abs(scaled_costs).max()),
            constraints=_well_conditioned(constraints, units),
            integrality=units.whole,
            bounds=optimize.Bounds(0, units.most),
            # Presolving takes longer than it saves on programmes this small.
            options={"presolve": False, "time_limit": seconds, "mip_rel_gap": 0.0 if optimal else 1e9},
        )
        if answer.x is not None:
            return Result(Status.FOUND, units.origin + units.size * answer.x)
        # SciPy gives a programme that HiGHS rejects the same status as an infeasible one.
        is_infeasible = answer.status == HIGHS_INFEASIBLE and "infeasible" in answer.message.lower()
        return Result(Status.INFEASIBLE if is_infeasible else Status.UNKNOWN)

    def _all_variables(self) -> _Variables:
        return _Variables(
            low=np.concatenate([block.low for block in self._variables]),
            high=np.concatenate([block.high for block in self._variables]),
            whole=np.concatenate([block.whole for block in self._variables]),
        )

    def _all_constraints(self) -> _Constraints:
        return _Constraints(
            rows=np.concatenate([block.rows for block in self._constraints]).astype(np.int32),
            variables=np.concatenate([block.variables for block in self._constraints]).astype(np.int32),
            weights=np.concatenate([block.weights for block in self._constraints]).astype(float),
            low=np.concatenate([block.low for block in self._constraints]),
            high=np.concatenate([block.high for block in self._constraints]),
        )


@dataclass(frozen=True)
class _Units:
    """Each variable is `origin` plus `size` times the solver's own, which runs from 0 to `most`."""

    origin: np.ndarray
    size: np.ndarray
    most: np.ndarray
    whole: np.ndarray

    @classmethod
    def of(cls, variables: _Variables) -> Self:
        """A whole variable with too many steps to count becomes a real one, which only adds solutions."""
        span = variables.high - variables.low
        whole = variables.whole & (span <= MOST_STEPS)
        origin = np.where(whole, np.ceil(variables.low), variables.low)
        most = np.where(whole, np.floor(variables.high) - origin, 1.0)
        return cls(origin=origin, size=np.where(whole, 1.0, span), most=most, whole=whole)


def _well_conditioned(constraints: _Constraints, units: _Units) -> optimize.LinearConstraint:
    """The constraints in the solver's units, with every weight between `LEAST_WEIGHT` and 1 in size.

    A smaller term is left out, and its constraint is widened by all that the term could have added.
    """
    count = len(constraints.low)
    shape = (count, len(units.size))
    terms = sparse.coo_array((constraints.weights, (constraints.rows, constraints.variables)), shape).tocsr().tocoo()
    rows = terms.row

    def summed(values: np.ndarray) -> np.ndarray:
        return np.bincount(rows, values, count)

    at_origin = terms.data * units.origin[terms.col]
    weights = terms.data * units.size[terms.col]
    largest = np.zeros(count)
    np.maximum.at(largest, rows, np.abs(weights))
    scale = _power_of_two(largest)
    weights = weights / scale[rows]

    kept = np.abs(weights) >= LEAST_WEIGHT
    left_out = np.where(kept, 0.0, weights * units.most[terms.col])
    rounding = SHIFT_ROUNDING * summed(np.abs(at_origin)) / scale
    below = summed(left_out.clip(min=0)) + rounding
    above = summed(-left_out.clip(max=0)) + rounding

    shift = summed(at_origin)
    # An equality that stays one is solved faster, so a negligible widening is left to the solver's tolerance.
    low = (constraints.low - shift) / scale - np.where(below > NEGLIGIBLE, below, 0.0)
    high = (constraints.high - shift) / scale + np.where(above > NEGLIGIBLE, above, 0.0)
    matrix = sparse.csc_array((weights[kept], (rows[kept], terms.col[kept])), shape)
    return optimize.LinearConstraint(matrix, low, high)


def _power_of_two(sizes: np.ndarray) -> np.ndarray:
    """The least that is no smaller than each size, and 1 for a size of 0. To divide by one loses no digit."""
    return np.exp2(np.ceil(np.log2(np.where(sizes > 0, sizes, 1.0))))
