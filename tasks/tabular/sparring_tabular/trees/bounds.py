"""A quick bound on a class's lead: the sum, over the trees, of the worst leaf that a row can reach in each.

Each tree is left to choose its own cells, and rules between columns are left out. Both only lower the bound.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from sparring.core.batches import Batch
from sparring_tabular.constraints.rows import Reach, differ
from sparring_tabular.models.ensemble import Visits, Ways
from sparring_tabular.trees.features import with_cells
from sparring_tabular.trees.layout import Layout


@dataclass(frozen=True)
class _Ranges:
    """What each feature of each row can be: its own value, one from `low` to `high`, or perhaps a missing one."""

    low: np.ndarray
    high: np.ndarray
    may_be_missing: np.ndarray
    varies: np.ndarray


class Bounds:
    """For the rows of `batch`, within `reach`.

    Attributes:
        own: the rows' own features.
    """

    def __init__(self, layout: Layout, batch: Batch, reach: Reach) -> None:
        self.trees = layout.features.trees
        self.own = layout.features(batch)
        self._ranges = self._feature_ranges(layout, batch, reach)

    def _feature_ranges(self, layout: Layout, batch: Batch, reach: Reach) -> _Ranges:
        own = self.own
        marker = self.trees.missing
        extent = layout.rules.extent(reach)
        everyone = np.arange(len(batch))
        low = layout.features(with_cells(batch, everyone, extent.low))
        high = layout.features(with_cells(batch, everyone, extent.high))
        may_be_missing = (low <= marker) & (marker <= high)

        for block, table in layout.tables.items():
            features = layout.owner == layout.number_count + block
            values = table.features[:, features]
            cells = np.ix_(reach.free[:, block], features)
            low[cells] = np.fmin(own[cells], np.fmin.reduce(values))
            high[cells] = np.fmax(own[cells], np.fmax.reduce(values))
            may_be_missing[cells] |= (np.isnan(values) | (values == marker[features])).any(0)

        is_missing = np.isnan(own) | (own == marker)
        varies = differ(low, own) | differ(high, own) | (may_be_missing & ~is_missing)
        return _Ranges(low, high, may_be_missing, varies)

    def least_leads(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Lower bounds on the sum of the leaves times each of `weights`, [rows, len(weights)]."""
        parts = np.array_split(rows, 1 + (len(rows) - 1) // self.trees.rows_at_once)
        return np.concatenate([self._least_leads(part, weights) for part in parts])

    def _least_leads(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        trees = self.trees
        tree_count = len(trees.roots)
        worst = np.full((len(weights), len(rows) * tree_count), np.inf)
        for leaves in trees.reachable_leaves(len(rows), partial(self._open_ways, rows)):
            row_and_tree = leaves.rows * tree_count + trees.tree[leaves.nodes]
            for so_far, leads in zip(worst, weights @ trees.value[leaves.nodes].T, strict=True):
                np.minimum.at(so_far, row_and_tree, leads)
        return worst.reshape(len(weights), len(rows), tree_count).sum(2).T

    def _open_ways(self, rows: np.ndarray, visits: Visits) -> Ways:
        trees = self.trees
        ranges = self._ranges
        visits = Visits(rows[visits.rows], visits.nodes)
        ways = trees.own_ways(self.own, visits)

        varying = np.flatnonzero(ranges.varies[visits.rows, trees.feature[visits.nodes]])
        nodes = visits.nodes[varying]
        cells = (visits.rows[varying], trees.feature[nodes])
        on_categories = trees.set_of[nodes] >= 0
        may_be_missing = ranges.may_be_missing[cells]
        missing_left = trees.missing_left[nodes]
        threshold = trees.threshold[nodes]
        ways.left[varying] |= on_categories | (ranges.low[cells] <= threshold) | (may_be_missing & missing_left)
        ways.right[varying] |= on_categories | (ranges.high[cells] > threshold) | (may_be_missing & ~missing_left)
        return ways
