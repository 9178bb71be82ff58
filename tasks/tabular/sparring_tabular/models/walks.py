"""Walks through an ensemble's trees, compiled. `Ensemble` is their only caller, and imports them when it needs them."""

import numpy as np
from numba import njit

from sparring_tabular.models.nodes import Nodes, Ranges

compiled = njit(cache=True, nogil=True, no_cfunc_wrapper=True)
inner = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)  # Python cannot call these.


@inner
def _goes_left(
    value: float, threshold: float, missing: float, missing_left: bool, set_of: int, sets: np.ndarray
) -> bool:
    """It is not given `Nodes`, as counting the references to so many arrays would take ten times as long."""
    if np.isnan(value) or value == missing:
        return missing_left
    if set_of < 0:
        return value <= threshold
    others = sets.shape[1] - 1
    return sets[set_of, int(value) if 0 <= value < others else others]


@compiled
def goes_left(nodes: Nodes, at: np.ndarray, values: np.ndarray, ways: np.ndarray) -> None:
    for place in range(len(at)):
        node = at[place]
        missing = nodes.missing[nodes.feature[node]]
        ways[place] = _goes_left(
            values[place], nodes.threshold[node], missing, nodes.missing_left[node], nodes.set_of[node], nodes.sets
        )


@compiled
def walk(nodes: Nodes, features: np.ndarray, value: np.ndarray, sums: np.ndarray, visitor: np.ndarray) -> None:
    """Add each row's leaves to its `sums`. Each node's `visitor` becomes the last row that passes it."""
    for root in nodes.roots:
        for row in range(len(features)):
            node = root
            visitor[node] = row
            while not nodes.leaf[node]:
                feature = nodes.feature[node]
                left = _goes_left(
                    features[row, feature],
                    nodes.threshold[node],
                    nodes.missing[feature],
                    nodes.missing_left[node],
                    nodes.set_of[node],
                    nodes.sets,
                )
                node = nodes.left[node] if left else nodes.right[node]
                visitor[node] = row
            for output in range(value.shape[1]):
                sums[row, output] += value[node, output]


@compiled
def reach(
    nodes: Nodes, ranges: Ranges, row: int, reached: np.ndarray, entry: np.ndarray, tree_starts: np.ndarray
) -> None:
    """Fill in the arrays of a `Reached`."""
    waiting = np.empty(len(reached), np.int64)  # The places of the forks whose right sides are still to come.
    count = 0
    for tree in range(len(nodes.roots)):
        node = nodes.roots[tree]
        entry[count] = -1
        depth = 0
        while True:
            while not nodes.leaf[node]:
                feature = nodes.feature[node]
                left = _goes_left(
                    ranges.own[row, feature],
                    nodes.threshold[node],
                    nodes.missing[feature],
                    nodes.missing_left[node],
                    nodes.set_of[node],
                    nodes.sets,
                )
                right = not left
                if ranges.varies[row, feature]:
                    on_categories = nodes.set_of[node] >= 0
                    blank_left = ranges.may_be_missing[row, feature] & nodes.missing_left[node]
                    blank_right = ranges.may_be_missing[row, feature] & (not nodes.missing_left[node])
                    left |= on_categories | blank_left | (ranges.low[row, feature] <= nodes.threshold[node])
                    right |= on_categories | blank_right | (ranges.high[row, feature] > nodes.threshold[node])
                if left and right:
                    reached[count] = node
                    entry[count + 1] = 2 * count
                    waiting[depth] = count
                    count += 1
                    depth += 1
                node = nodes.left[node] if left else nodes.right[node]
            reached[count] = node
            count += 1
            if depth == 0:
                break
            depth -= 1
            node = nodes.right[reached[waiting[depth]]]
            entry[count] = 2 * waiting[depth] + 1
        tree_starts[tree + 1] = count


@compiled
def least_sums(nodes: Nodes, ranges: Ranges, rows: np.ndarray, leads: np.ndarray, sums: np.ndarray) -> None:
    """For each of `leads`, [rivals, nodes], add up the least leaf that each row may come to in each tree."""
    reached = np.empty(len(nodes.leaf), np.int64)
    entry = np.empty(len(nodes.leaf), np.int64)
    tree_starts = np.zeros(len(nodes.roots) + 1, np.int64)
    for place in range(len(rows)):
        reach(nodes, ranges, rows[place], reached, entry, tree_starts)
        for rival in range(len(leads)):
            for tree in range(len(nodes.roots)):
                least = np.inf
                for at in range(tree_starts[tree], tree_starts[tree + 1]):
                    if nodes.leaf[reached[at]]:
                        least = min(least, leads[rival, reached[at]])
                sums[place, rival] += least
