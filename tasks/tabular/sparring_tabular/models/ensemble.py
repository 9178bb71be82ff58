"""Any library's trees in one form, and a walk through them for many rows at once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax


class NotExact(Exception):
    """Why nothing can be proved about a model. The reason completes "No proof, as ..."."""


@dataclass(frozen=True)
class Tree:
    """One entry per node, with the root first. A row goes left if its feature is at most the threshold."""

    feature: np.ndarray
    threshold: np.ndarray
    left: np.ndarray  # Negative at a leaf.
    right: np.ndarray
    missing_left: np.ndarray
    value: np.ndarray  # [nodes, outputs]
    left_codes: dict[int, Any]  # For a split on categories: those that go left,
    others_left: bool = False  # or with this, those that go right.


class Ensemble:
    """The trees' nodes, one after another. The model's raw score is the sum of the leaves' values, plus `base`.

    Args:
        features: maps what the library's model is called with to the float64 values that its trees compare.
        raw: the library's own raw scores; None for a forest, whose leaves are votes.
        missing: for each feature, a value that counts as missing besides NaN; or NaN.
    """

    def __init__(
        self,
        trees: list[Tree],
        features: Callable[[Any], np.ndarray],
        raw: Callable[[Any], np.ndarray] | None,
        missing: np.ndarray,
    ) -> None:
        self.features, self.raw, self.missing = features, raw, missing
        sizes = np.array([len(tree.left) for tree in trees])
        self.roots, self.tree = sizes.cumsum() - sizes, np.repeat(np.arange(len(trees)), sizes)

        def joined(name: str, dtype: type) -> np.ndarray:
            return np.concatenate([np.asarray(getattr(tree, name), dtype) for tree in trees])

        self.leaf = joined("left", int) < 0
        self.left, self.right = (joined(name, int) + self.roots[self.tree] for name in ("left", "right"))
        self.feature, self.threshold = np.where(self.leaf, 0, joined("feature", int)), joined("threshold", float)
        self.missing_left, self.value = joined("missing_left", bool), joined("value", float) * self.leaf[:, None]
        self.base = np.zeros(self.value.shape[1])
        sets = [
            (root + node, list(codes), tree.others_left)
            for root, tree in zip(self.roots, trees, strict=True)
            for node, codes in tree.left_codes.items()
        ]
        width = 2 + max((max(codes, default=0) for _, codes, _ in sets), default=0)  # The last is for any other code.
        if len(sets) * width > 5e8:
            raise NotExact("its categories are too many")
        self.set_of, self.sets = np.full(len(self.leaf), -1), np.zeros((len(sets), width), bool)
        for number, (node, codes, inverted) in enumerate(sets):
            self.set_of[node], self.sets[number, codes] = number, True
            self.sets[number] ^= inverted

    @property
    def rows_at_once(self) -> int:
        return max(1, 4_000_000 // len(self.leaf))

    def goes_left(self, nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
        left = values <= self.threshold[nodes]
        if (at := np.flatnonzero(self.set_of[nodes] >= 0)).size:
            codes = np.nan_to_num(values[at], nan=-1).clip(-1, self.sets.shape[1] - 1).astype(int)
            left[at] = self.sets[self.set_of[nodes[at]], codes]
        return np.where(
            np.isnan(values) | (values == self.missing[self.feature[nodes]]), self.missing_left[nodes], left
        )

    def leaves(
        self, count: int, ways: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields (rows, leaves) that can be reached, where `ways(rows, nodes)` says if left and right are open."""
        rows, nodes = np.repeat(np.arange(count), len(self.roots)), np.tile(self.roots, count)
        while len(nodes):
            if (done := self.leaf[nodes]).any():
                yield rows[done], nodes[done]
                rows, nodes = rows[~done], nodes[~done]
            left, right = ways(rows, nodes)
            rows, nodes = (
                np.append(rows[left], rows[right]),
                np.append(self.left[nodes[left]], self.right[nodes[right]]),
            )

    def scores(self, features: np.ndarray) -> np.ndarray:
        """Raw scores, [rows, outputs]."""
        totals = np.tile(self.base, (len(features), 1))
        for some in np.array_split(np.arange(len(features)), 1 + len(features) * len(self.roots) // 1_000_000):

            def ways(rows: np.ndarray, nodes: np.ndarray, some: np.ndarray = some) -> tuple[np.ndarray, np.ndarray]:
                left = self.goes_left(nodes, features[some[rows], self.feature[nodes]])
                return left, ~left

            for rows, leaves in self.leaves(len(some), ways):
                totals[some] += np.column_stack([np.bincount(rows, each, len(some)) for each in self.value[leaves].T])
        return totals

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        scores = self.scores(features)
        if self.raw is None:
            votes = scores / len(self.roots)
            return np.column_stack([1 - votes, votes]) if votes.shape[1] == 1 else votes
        return softmax(np.column_stack([0 * scores, scores]) if scores.shape[1] == 1 else scores, axis=1)
