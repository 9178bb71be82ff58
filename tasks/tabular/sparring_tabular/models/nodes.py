"""Trees and rows as plain arrays, which is how the compiled walks take them."""

from typing import NamedTuple

import numpy as np


class Nodes(NamedTuple):
    """An `Ensemble`'s arrays of these names."""

    roots: np.ndarray
    leaf: np.ndarray
    left: np.ndarray
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    set_of: np.ndarray
    sets: np.ndarray
    missing: np.ndarray


class Ranges(NamedTuple):
    """What each feature of each row can be: its own value, one from `low` to `high`, or perhaps a missing one."""

    own: np.ndarray
    low: np.ndarray
    high: np.ndarray
    may_be_missing: np.ndarray
    varies: np.ndarray
