"""An ensemble's splits in the table's own units: which column each one reads, and where it cuts that column."""

from dataclasses import dataclass

import numpy as np

from sparring_tabular.trees.layout import NOBODY, Layout


@dataclass(frozen=True)
class Cuts:
    """Distinct comparisons of a feature with a threshold, each as a comparison of a column with a boundary."""

    feature: np.ndarray
    threshold: np.ndarray
    column: np.ndarray
    boundary: np.ndarray


class Splits:
    """Arrays are for each node, unless they say otherwise.

    Attributes:
        column: the one that decides its way; `NOBODY` if the attacker cannot change that.
        on_number: whether that column is a number.
        kind: nodes that split alike share a value here.
        boundary: for a node on a number: the greatest value of the column that goes left.
        gap_low, gap_high: for each feature, the column's values above the first and up to the second make it a missing
            one, as a zero does in a sparse matrix. NaN if none do.
        cuts: every finite boundary and end of a gap.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.trees = trees = layout.features.trees
        self.column = np.where(trees.leaf, NOBODY, layout.owner[trees.feature])
        self.on_number = layout.is_number(self.column)
        self.kind = self._kinds()

        comparisons = np.column_stack([trees.feature, trees.threshold])[self.on_number]
        distinct, which = np.unique(comparisons, axis=0, return_inverse=True)
        gapped = np.flatnonzero(~np.isnan(trees.missing) & layout.is_number(layout.owner))
        marker = trees.missing[gapped]
        feature = np.concatenate([distinct[:, 0].astype(int), gapped, gapped])
        threshold = np.concatenate([distinct[:, 1], np.nextafter(marker, -np.inf), marker])
        found = layout.boundaries(feature, threshold) if len(feature) else np.empty(0)
        of_nodes, below_marker, up_to_marker = np.split(found, [len(distinct), len(distinct) + len(gapped)])

        self.boundary = np.full(len(self.column), np.nan)
        self.boundary[self.on_number] = of_nodes[which.ravel()]
        self.gap_low = np.full(len(layout.owner), np.nan)
        self.gap_low[gapped] = below_marker
        self.gap_high = np.full(len(layout.owner), np.nan)
        self.gap_high[gapped] = up_to_marker
        finite = np.isfinite(found)
        self.cuts = Cuts(feature[finite], threshold[finite], layout.owner[feature[finite]], found[finite])

    def _kinds(self) -> np.ndarray:
        trees = self.trees
        changeable = self.column != NOBODY
        tests = np.column_stack([trees.feature, trees.threshold, trees.missing_left, trees.set_of])
        kind = np.full(len(changeable), -1)
        kind[changeable] = np.unique(tests[changeable], axis=0, return_inverse=True)[1].ravel()
        return kind

    def goes_left(self, nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
        """For nodes on numbers, and values of their columns that are not blank."""
        feature = self.trees.feature[nodes]
        is_missing = (values > self.gap_low[feature]) & (values <= self.gap_high[feature])
        return np.where(is_missing, self.trees.missing_left[nodes], values <= self.boundary[nodes])

    def cuts_of(self, nodes: np.ndarray) -> np.ndarray:
        """Every value of their column after which one of these nodes may change its way. Some are not finite."""
        feature = self.trees.feature[nodes]
        return np.concatenate([self.boundary[nodes], self.gap_low[feature], self.gap_high[feature]])
