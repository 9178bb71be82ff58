"""How much rounding the rules forgive. Shares are of a value's size, unless they say otherwise."""

import numpy as np

LARGEST = 1e30
"""No cell goes beyond this."""

SINGLE = 1.2e-7
"""The gap between two float32 numbers."""
DOUBLE = 4e-16
"""The same for float64, after an operation or two."""
SAME = 1e-12
"""Two results of float64 arithmetic that are this close are the same number."""
SINGLE_FORMULA = 2 * SINGLE
"""The error of a formula's result that is stored as float32."""
DOUBLE_FORMULA = 1e-14
"""The same for float64."""

BUDGET = 1e-9
"""A budget of 3 steps may come out as 2.9999999999, as it is divided by ε and multiplied again."""
SINGLE_BUDGET = 1e-6
"""The same, where ε or δ is float32."""
RADIUS = 2e-6
"""By which an L2 length, which comes from a float32 δ, may pass its budget."""
STRICT = 1e-6
"""Of a column's unit of ε: how far a repair stays from a limit that may not be touched."""

STEP = 1e-7
"""Of one step: a limit that is this close to a whole number of steps lets that number through."""
ON_STEP = 1e-2
"""Of one step: a tied value that is this close to a whole number of steps is at that number."""
TOUCHING = 1e-13
"""A strict limit that is this close to a whole number of steps is at that number, and so excludes it."""
INSIDE = 1e-5
"""Of a sum's range: how far a candidate keeps within a rule, which is more than the solver's own tolerance."""
WIDEST = 1e6
"""A derived column's range, as a multiple of its formula's change, beyond which a programme leaves the formula out."""


def last_digit(values: np.ndarray, singles: np.ndarray) -> np.ndarray:
    """The rounding error of values that are float32 where `singles` says so, and otherwise float64."""
    return np.where(singles, SINGLE, DOUBLE) * np.abs(values)


def same_numbers(first: np.ndarray, second: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Up to rounding. A blank is not the same as anything, nor is a number beyond `LARGEST`."""
    size = np.abs(second)
    with np.errstate(invalid="ignore"):
        return (np.abs(first - second) <= SAME * (size + units)) & (size <= LARGEST)
