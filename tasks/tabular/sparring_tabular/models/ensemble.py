"""Any library's trees in one form, and a walk through them for many rows at once."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import softmax

ModelInputs: TypeAlias = pd.DataFrame | np.ndarray | sparse.sparray | sparse.spmatrix
"""What the last step of a pipeline is called with."""

MOST_SET_ENTRIES = 5e8  # Splits on categories, times categories.
NODES_AT_ONCE = 4_000_000  # For rows that may take every branch.
PATHS_AT_ONCE = 1_000_000  # For rows that take one path through each tree.


class NotExact(Exception):
    """Why nothing can be proved about a model. The reason completes "No proof, as ..."."""


@dataclass(frozen=True)
class Tree:
    """One entry per node, with the root first. A row goes left if its feature is at most the threshold."""

    feature: ArrayLike
    threshold: ArrayLike
    left: ArrayLike  # Negative at a leaf.
    right: ArrayLike
    missing_left: ArrayLike
    value: np.ndarray  # [nodes, outputs]
    left_codes: Mapping[int, Iterable[int]]  # For a split on categories: those that go left,
    others_left: bool = False  # or with this, those that go right.


@dataclass(frozen=True)
class Visits:
    """Pairs of a row and a node that it comes to."""

    rows: np.ndarray
    nodes: np.ndarray

    def __getitem__(self, chosen: np.ndarray) -> "Visits":
        return Visits(self.rows[chosen], self.nodes[chosen])


@dataclass(frozen=True)
class Ways:
    """For each of some visits, whether the row may go left, and whether it may go right."""

    left: np.ndarray
    right: np.ndarray


class Ensemble:
    """The trees' nodes, one after another. The model's raw score is the sum of the leaves' values, plus `base`.

    Args:
        features: maps what the library's model is called with to the float64 values that its trees compare. Each
            feature is the input of the same position, rounded as the library rounds it.
        raw: the library's own raw scores, as log-odds; None for a forest, whose leaves are votes.
        missing: for each feature, a value that counts as missing besides NaN; or NaN.
        lookups: for a library that adds features after its inputs: the groups of inputs that those are looked up by.

    Attributes:
        roots: each tree's first node.
        tree: each node's tree.
        set_of: each node's row in `sets`, or -1 if it does not split on categories.
        sets: whether each code goes left. The last column is for any other code.
    """

    def __init__(
        self,
        trees: list[Tree],
        features: Callable[[ModelInputs], np.ndarray],
        raw: Callable[[ModelInputs], np.ndarray] | None,
        missing: np.ndarray,
        *,
        lookups: Collection[frozenset[int]] = (),
    ) -> None:
        self.lookups = lookups
        self.features = features
        self.raw = raw
        self.missing = missing

        sizes = np.array([len(tree.value) for tree in trees])
        self.roots = sizes.cumsum() - sizes
        self.tree = np.repeat(np.arange(len(trees)), sizes)

        left = _joined((tree.left for tree in trees), int)
        right = _joined((tree.right for tree in trees), int)
        self.leaf = left < 0
        self.left = left + self.roots[self.tree]
        self.right = right + self.roots[self.tree]
        self.feature = np.where(self.leaf, 0, _joined((tree.feature for tree in trees), int))
        self.threshold = _joined((tree.threshold for tree in trees), float)
        self.missing_left = _joined((tree.missing_left for tree in trees), bool)
        self.value = _joined((tree.value for tree in trees), float) * self.leaf[:, None]
        self.base = np.zeros(self.outputs)
        self._read_sets(trees)

    def _read_sets(self, trees: list[Tree]) -> None:
        codes_at = {
            root + node: list(codes)
            for root, tree in zip(self.roots, trees, strict=True)
            for node, codes in tree.left_codes.items()
        }
        highest_code = max((max(codes, default=0) for codes in codes_at.values()), default=0)
        width = highest_code + 2
        if len(codes_at) * width > MOST_SET_ENTRIES:
            raise NotExact("its categories are too many")
        self.set_of = np.full(len(self.leaf), -1)
        self.sets = np.zeros((len(codes_at), width), bool)
        for number, (node, codes) in enumerate(codes_at.items()):
            self.set_of[node] = number
            self.sets[number, codes] = True
            self.sets[number] ^= trees[self.tree[node]].others_left

    @property
    def outputs(self) -> int:
        """1 where a single score speaks for the second of two classes; otherwise the number of classes."""
        return self.value.shape[1]

    @property
    def counts_votes(self) -> bool:
        """Whether a probability is the mean of the leaves, as in a forest, and not the softmax of their sum."""
        return self.raw is None

    @property
    def rows_at_once(self) -> int:
        """How many rows fit in memory, if each may take every branch."""
        return max(1, NODES_AT_ONCE // len(self.leaf))

    def goes_left(self, nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
        """For each node, and a value of its feature."""
        left = values <= self.threshold[nodes]
        on_categories = np.flatnonzero(self.set_of[nodes] >= 0)
        if len(on_categories):
            codes = np.nan_to_num(values[on_categories], nan=-1).clip(-1, self.sets.shape[1] - 1).astype(int)
            left[on_categories] = self.sets[self.set_of[nodes[on_categories]], codes]
        is_missing = np.isnan(values) | (values == self.missing[self.feature[nodes]])
        return np.where(is_missing, self.missing_left[nodes], left)

    def own_ways(self, features: np.ndarray, visits: Visits) -> Ways:
        """The one way that each row goes with these features."""
        left = self.goes_left(visits.nodes, features[visits.rows, self.feature[visits.nodes]])
        return Ways(left=left, right=~left)

    def reachable_leaves(self, count: int, ways: Callable[[Visits], Ways]) -> Iterator[Visits]:
        """The leaves that `count` rows can come to, a level at a time, by the ways that are open to them."""
        visits = Visits(np.repeat(np.arange(count), len(self.roots)), np.tile(self.roots, count))
        while len(visits.nodes):
            arrived = self.leaf[visits.nodes]
            if arrived.any():
                yield visits[arrived]
                visits = visits[~arrived]
            open_ways = ways(visits)
            left = visits[open_ways.left]
            right = visits[open_ways.right]
            visits = Visits(np.append(left.rows, right.rows), np.append(self.left[left.nodes], self.right[right.nodes]))

    def scores(self, features: np.ndarray) -> np.ndarray:
        """Raw scores, [rows, outputs]."""
        parts = 1 + len(features) * len(self.roots) // PATHS_AT_ONCE
        return np.concatenate([self._sums(part) for part in np.array_split(features, parts)]) + self.base

    def _sums(self, features: np.ndarray) -> np.ndarray:
        count = len(features)
        sums = np.zeros((count, self.outputs))
        for leaves in self.reachable_leaves(count, partial(self.own_ways, features)):
            for output in range(self.outputs):
                sums[:, output] += np.bincount(leaves.rows, self.value[leaves.nodes, output], count)
        return sums

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """From raw scores, [rows, classes]."""
        if self.counts_votes:
            shares = scores / len(self.roots)
            return np.column_stack([1 - shares, shares]) if self.outputs == 1 else shares
        logits = np.column_stack([np.zeros_like(scores), scores]) if self.outputs == 1 else scores
        return softmax(logits, axis=1)


def _joined(parts: Iterable[ArrayLike], dtype: type) -> np.ndarray:
    return np.concatenate([np.asarray(part, dtype) for part in parts])
