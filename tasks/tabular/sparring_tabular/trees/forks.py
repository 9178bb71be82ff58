"""One row's problem as plain arrays, which is how the compiled search takes it."""

from typing import NamedTuple

import numpy as np


class Forks(NamedTuple):
    """The nodes that a row can reach, tree after tree, each before its left side and that before its right side.

    The ways are those of a fork's column, from `first_way` on: whether each of its choices goes left.
    """

    tree_starts: np.ndarray
    column: np.ndarray  # -1 at a leaf.
    lead: np.ndarray  # Of a leaf.
    first_way: np.ndarray
    ways: np.ndarray


class Limits(NamedTuple):
    """For each limit, the taken choices' `spending`, [limits, choices], adds up to `allowance` at most."""

    spending: np.ndarray
    allowance: np.ndarray
