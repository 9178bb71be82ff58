"""A mixed-integer linear programme, written a block of constraints at a time, and solved by SciPy's HiGHS."""

import copy
import time
from typing import Any, Literal

import numpy as np
from scipy import optimize, sparse


class LinearProgramme:
    def __init__(self) -> None:
        self.size = self.height = 0
        self.bounds, self.entries, self.ends = list[Any](), list[Any](), list[Any]()

    def copy(self) -> "LinearProgramme":
        other = copy.copy(self)
        other.bounds, other.entries, other.ends = [*self.bounds], [*self.entries], [*self.ends]
        return other

    def variables(self, count: int, low: float = 0.0, high: float = 1.0, *, whole: bool = False) -> np.ndarray:
        self.bounds.append(np.tile([low, high, whole], (count, 1)))
        self.size += count
        return np.arange(self.size - count, self.size)

    def constraints(
        self, count: int, rows: Any, variables: Any, weights: Any, low: Any = -np.inf, high: Any = np.inf
    ) -> None:
        """`count` sums, each between `low` and `high`. A term is an entry of `rows`, `variables` and `weights`."""
        rows, variables, weights = (np.ravel(part) for part in np.broadcast_arrays(rows, variables, weights))
        self.entries.append((rows + self.height, variables.astype(int), weights.astype(float)))
        self.ends.append(np.column_stack([np.broadcast_to(end, count) for end in (low, high)]))
        self.height += count

    def constraint(self, variables: Any, weights: Any, low: float = -np.inf, high: float = np.inf) -> None:
        self.constraints(1, 0, variables, weights, low, high)

    def solve(self, costs: np.ndarray, deadline: float, *, optimal: bool) -> np.ndarray | Literal[True] | None:
        """A solution; True if it is proved that there is none; None if time ran out."""
        if (seconds := deadline - time.monotonic()) <= 0:
            return None
        rows, variables, weights = map(np.concatenate, zip(*self.entries, strict=True))
        matrix = sparse.csc_array(
            (weights, (rows.astype(np.int32), variables.astype(np.int32))), (self.height, self.size)
        )
        low, high, whole = np.concatenate(self.bounds).T
        result = optimize.milp(
            np.pad(costs, (0, self.size - len(costs))),
            constraints=optimize.LinearConstraint(matrix, *np.concatenate(self.ends).T),
            integrality=whole,
            bounds=optimize.Bounds(low, high),
            # Presolving takes longer than it saves on programmes this small.
            options={"presolve": False, "time_limit": seconds, "mip_rel_gap": 0.0 if optimal else 1e9},
        )
        return True if result.status == 2 and "nfeasible" in result.message else result.x
