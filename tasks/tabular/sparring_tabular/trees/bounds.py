"""A quick bound on a class's lead: the sum, over the trees, of the worst leaf that a row can reach in each.

Each tree is left to choose its own cells, and rules between columns are left out. Both only lower the bound.
"""

import numpy as np

from sparring.core.batches import Batch
from sparring_tabular.constraints.rows import Reach, differ
from sparring_tabular.models.ensemble import plain
from sparring_tabular.models.nodes import Ranges
from sparring_tabular.trees.features import with_cells
from sparring_tabular.trees.layout import Layout


class Bounds:
    """For the rows of `batch`, within `reach`.

    Attributes:
        extent: the least and the greatest value of each number.
        ranges: what each feature can be.
    """

    def __init__(self, layout: Layout, batch: Batch, reach: Reach) -> None:
        self.layout = layout
        self.trees = layout.features.trees
        self.batch = batch
        self.reach = reach
        self.extent = layout.rules.extent(reach)
        self.ranges = self._feature_ranges()

    def _feature_ranges(self) -> Ranges:
        layout = self.layout
        marker = self.trees.missing
        thrice = np.tile(np.arange(len(self.batch)), 3)
        numbers = np.concatenate([self.reach.numbers, self.extent.low, self.extent.high])
        own, low, high = np.split(plain(layout.features(with_cells(self.batch, thrice, numbers))), 3)
        may_be_missing = (low <= marker) & (marker <= high)

        for block, table in layout.tables.items():
            features = layout.owner == layout.number_count + block
            values = table.features[:, features]
            cells = np.ix_(self.reach.free[:, block], features)
            low[cells] = np.fmin(own[cells], np.fmin.reduce(values))
            high[cells] = np.fmax(own[cells], np.fmax.reduce(values))
            may_be_missing[cells] |= (np.isnan(values) | (values == marker[features])).any(0)

        is_missing = np.isnan(own) | (own == marker)
        varies = differ(low, own) | differ(high, own) | (may_be_missing & ~is_missing)
        return Ranges(own, low, high, may_be_missing, varies)

    def least_leads(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Lower bounds on the raw scores, less `base`, times each of `weights`, [rows, len(weights)]."""
        leads = self.trees.least_leaves(self.ranges, rows, weights)
        if self.trees.slopes is not None:
            leads += np.column_stack([self.least_linear(rows, self.trees.slopes @ each) for each in weights])
        return leads

    def least_linear(self, rows: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """A lower bound on the features times `slopes`. Only as many categories change as may."""
        layout = self.layout
        own = self.ranges.own[rows] * slopes
        at_ends = np.minimum(self.ranges.low[rows] * slopes, self.ranges.high[rows] * slopes)
        of_numbers = layout.is_number(layout.owner)
        least = np.where(of_numbers, np.minimum(own, at_ends), own).sum(1)

        gains = np.zeros(self.reach.free[rows].shape)
        for block, table in layout.tables.items():
            features = layout.owner == layout.number_count + block
            best = (table.features[:, features] @ slopes[features]).min()
            gains[:, block] = (own[:, features].sum(1) - best).clip(0) * self.reach.free[rows, block]
        largest_first = np.sort(gains, axis=1)[:, ::-1]
        return least - largest_first[:, : layout.rules.threat.category_changes].sum(1)

    def largest_features(self) -> np.ndarray:
        """The size that each feature can have, in any of the rows."""
        ranges = self.ranges
        return np.abs([ranges.own, ranges.low, ranges.high]).max((0, 1))
