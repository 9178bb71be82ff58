"""Any library's trees in one form, with the linear terms that a model may have beside them."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import softmax

from sparring_tabular.models.nodes import Nodes, Ranges

ModelInputs: TypeAlias = pd.DataFrame | np.ndarray | sparse.sparray | sparse.spmatrix
"""What the last step of a pipeline is called with."""

MOST_SET_ENTRIES = 5e8  # Splits on categories, times categories.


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
class Reached:
    """The leaves that one row may come to, and the forks at which it may go either way.

    They are listed tree after tree: a fork, then its left side, then its right side.
    """

    nodes: np.ndarray
    entry: np.ndarray  # Twice the place of the fork above, plus 1 on its right side; or -1 if there is none.
    tree_starts: np.ndarray


class Ensemble:
    """The trees' nodes, one after another. The model's raw score is the sum of the leaves' values, plus `base`.

    Its walks import numba, which is slow to import, only when they are first called.

    Args:
        features: maps what the library's model is called with to the float64 values that its trees compare. Each
            feature is the input of the same position, rounded as the library rounds it.
        raw: the library's own raw scores, as log-odds; None for a forest, whose leaves are votes.
        missing: for each feature, a value that counts as missing besides NaN; or NaN.
        lookups: for a library that adds features after its inputs: the groups of inputs that those are looked up by.
        slopes: [features, outputs], by which the features themselves add to the raw score.
        steepness: the raw score as a multiple of the library's `decision_function`.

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
        slopes: np.ndarray | None = None,
        steepness: float = 1.0,
    ) -> None:
        self.slopes = slopes
        self.steepness = steepness
        self.lookups = lookups
        self.features = features
        self.raw = raw
        self.missing = missing

        if not trees and slopes is not None:
            trees = [Tree([0], [0], [-1], [-1], [True], np.zeros((1, slopes.shape[1])), {})]
        sizes = np.array([len(tree.value) for tree in trees])
        self.roots = sizes.cumsum() - sizes
        self.tree = np.repeat(np.arange(len(trees)), sizes)

        left = _joined((tree.left for tree in trees), int)
        right = _joined((tree.right for tree in trees), int)
        self.leaf = left < 0
        self.has_forks = not self.leaf.all()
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

    @cached_property
    def _nodes(self) -> Nodes:
        return Nodes(*(getattr(self, name) for name in Nodes._fields))

    def goes_left(self, nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
        """For each node, and a value of its feature."""
        from sparring_tabular.models import walks

        ways = np.empty(len(nodes), bool)
        walks.goes_left(self._nodes, plain(nodes), plain(values), ways)
        return ways

    def scores(self, features: np.ndarray) -> np.ndarray:
        """Raw scores, [rows, outputs]."""
        return self._walk(features, np.empty(len(self.leaf), np.int64)) + self.linear_part(features) + self.base

    def linear_part(self, features: np.ndarray) -> np.ndarray:
        return np.zeros((len(features), self.outputs)) if self.slopes is None else features @ self.slopes

    def visitors(self, features: np.ndarray) -> np.ndarray:
        """For each node, a row that passes it, or -1."""
        visitor = np.full(len(self.leaf), -1)
        self._walk(features, visitor)
        return visitor

    def _walk(self, features: np.ndarray, visitor: np.ndarray) -> np.ndarray:
        from sparring_tabular.models import walks

        if features.shape[1] != len(self.missing):  # Compiled code checks no index.
            raise NotExact("its features are not as many as its trees take")
        sums = np.zeros((len(features), self.outputs))
        walks.walk(self._nodes, plain(features), plain(self.value), sums, visitor)
        return sums

    def reached(self, ranges: Ranges, row: int) -> Reached:
        from sparring_tabular.models import walks

        nodes, entry = np.empty((2, len(self.leaf)), np.int64)
        tree_starts = np.zeros(len(self.roots) + 1, np.int64)
        walks.reach(self._nodes, ranges, row, nodes, entry, tree_starts)
        return Reached(nodes[: tree_starts[-1]], entry[: tree_starts[-1]], tree_starts)

    def least_leaves(self, ranges: Ranges, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The sum over the trees of the least leaf that each row may come to, by each of `weights`, [rows, weights]."""
        from sparring_tabular.models import walks

        sums = np.zeros((len(rows), len(weights)))
        walks.least_sums(self._nodes, ranges, plain(rows), plain(weights @ self.value.T), sums)
        return sums

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """From raw scores, [rows, classes]."""
        if self.counts_votes:
            shares = scores / len(self.roots)
            return np.column_stack([1 - shares, shares]) if self.outputs == 1 else shares
        logits = np.column_stack([np.zeros_like(scores), scores]) if self.outputs == 1 else scores
        return softmax(logits, axis=1)


def plain(values: np.ndarray) -> np.ndarray:
    """Writeable, and in C's order. numba would compile again for any other kind of array."""
    return np.require(values, requirements=["C", "W"])


def _joined(parts: Iterable[ArrayLike], dtype: type) -> np.ndarray:
    return np.concatenate([np.asarray(part, dtype) for part in parts])
