"""The model as it is served checks Sparring's copy of it, where a proof could go wrong.

Each check raises `NotExact`. Scores are compared as margins, since two confident probabilities are always close.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sparring.core.batches import Batch
from sparring_tabular.constraints.rows import differ
from sparring_tabular.formulas import Span
from sparring_tabular.models.ensemble import Ensemble, NotExact
from sparring_tabular.models.foreign import ForeignModel
from sparring_tabular.trees.features import FeatureMap, last_inputs, with_cells
from sparring_tabular.trees.layout import rank_within
from sparring_tabular.trees.margins import MEAN_ROUNDING, Margins
from sparring_tabular.trees.pipelines import Shape
from sparring_tabular.trees.splits import Splits

SAMPLE = 500  # Of the audited rows.
ROUTED = 3000  # The most boundaries for which a row is also steered to a node that has the boundary.
RECODED = 200  # The fewest rows in which other categories are tried.
NEIGHBOURS = 6  # The float32 values on each side of a boundary that are tried behind a curve.


def sample_of(count: int) -> np.ndarray:
    return np.arange(0, count, 1 + count // SAMPLE)


def check_answers(features: FeatureMap, batch: Batch, margins: Margins) -> np.ndarray:
    """The copy must give the library's raw scores, and the served model's probabilities. Returns the features."""
    trees = features.trees
    frame = features.frame(batch)
    inputs = last_inputs(features.classifier, frame)
    values = features.of(frame, inputs)
    scores = trees.scores(values)
    if trees.raw is not None:
        _require_close(scores, np.asarray(trees.raw(inputs), float).reshape(len(batch), -1), margins.rounding)
    if margins.calibration is not None and margins.calibration.reads_scores:
        return values  # Its probabilities, if it has any, play no part.
    copied = trees.probabilities(scores)
    _require_close(copied, features.classifier.model(frame), margins.probability_rounding(copied))
    return values


def check_calibrated(served: ForeignModel, frame: pd.DataFrame, members: Sequence[Span]) -> None:
    """Its second probability must lie between the means of the bounds that its members' copies give."""
    low, high = np.mean(members, axis=0)
    _require_close((low + high) / 2, served(frame)[:, 1], (high - low) / 2 + MEAN_ROUNDING)


def _require_close(copied: np.ndarray, served: np.ndarray, tolerance: np.ndarray | float) -> None:
    if copied.shape != served.shape or not (np.abs(copied - served) <= tolerance).all():
        raise NotExact("its terms, as read here, do not give its own predictions")


@dataclass(frozen=True)
class _Probes:
    """Changed versions of the audited rows `hosts`."""

    hosts: np.ndarray
    numbers: np.ndarray
    codes: np.ndarray


class SplitCheck:
    """Tries both sides of every boundary, and every category."""

    def __init__(self, splits: Splits, margins: Margins) -> None:
        self.splits = splits
        self.layout = splits.layout
        self.margins = margins
        self.random = np.random.default_rng(0)
        self.sample = sample_of(len(self.layout.batch))

    def run(self) -> list[Batch]:
        """Returns the rows that were tried."""
        layout = self.layout
        tried = [with_cells(layout.batch, self.sample)]
        own = check_answers(layout.features, tried[0], self.margins)
        for probes in (self._on_every_boundary(), self._routed_to_nodes(own), self._with_other_categories()):
            if len(probes.hosts):
                batch = with_cells(layout.batch, self.sample[probes.hosts], probes.numbers, probes.codes)
                features = check_answers(layout.features, batch, self.margins)
                self._check_features(probes, features, own[probes.hosts])
                tried.append(batch)
        self._check_curves()
        return tried

    def _check_curves(self) -> None:
        """A logarithm or a power may fall back by a last digit. In float32 that could decide for a real cell."""
        layout = self.layout
        cuts = self.splits.cuts
        if len(cuts.column) == 0 or all(source.shape is not Shape.RISING for source in layout.features.sources):
            return
        slot = rank_within(cuts.column)
        hosts = np.zeros(slot.max() + 1, int)
        nearest = cuts.boundary.astype(np.float32)
        steps = np.arange(-NEIGHBOURS, NEIGHBOURS + 1, dtype=np.float32)[:, None]
        numbers = np.tile(layout.reach.numbers[hosts], (len(steps), 1, 1))
        tried = (nearest + steps * np.spacing(nearest)).clip(layout.low[cuts.column], layout.high[cuts.column])
        numbers[:, slot, cuts.column] = tried
        numbers = np.concatenate(numbers)
        features = layout.features(with_cells(layout.batch, np.tile(hosts, len(steps)), numbers))
        if not self._keeps_to_boundaries(numbers, features):
            raise NotExact("its preprocessing rounds back and forth beside a split. In float64 it would not")

    def _unchanged(self, hosts: np.ndarray) -> _Probes:
        reach = self.layout.reach
        return _Probes(hosts, reach.numbers[self.sample[hosts]], reach.codes[self.sample[hosts]])

    def _on_every_boundary(self) -> _Probes:
        """Pairs of rows. In each column, one has a boundary and the other the next value above it."""
        cuts = self.splits.cuts
        order = self.random.permutation(len(cuts.column))
        column = cuts.column[order]
        slot = rank_within(column)
        count = slot.max(initial=-1) + 1
        probes = self._unchanged(np.tile(self.random.integers(len(self.sample), size=count), 2))
        probes.numbers[slot, column] = cuts.boundary[order]
        probes.numbers[count + slot, column] = _just_above(cuts.boundary[order])
        return probes

    def _routed_to_nodes(self, own: np.ndarray) -> _Probes:
        """The same for one boundary at a time, in a row that comes to its node, so that the model's answer tells."""
        splits = self.splits
        trees = splits.trees
        nodes = self._nodes_to_visit()
        parent = _parents(trees)
        probes = self._unchanged(np.tile(_nearest_visitors(trees, own, nodes, parent), 2))

        below = np.tile(nodes, 2)
        rows = np.arange(len(below))
        while (has_parent := parent[below] >= 0).any():
            rows = rows[has_parent]
            below = below[has_parent]
            self._steer(probes, rows, parent[below], to_left=trees.left[parent[below]] == below)
            below = parent[below]

        values = np.append(splits.boundary[nodes], _just_above(splits.boundary[nodes]))
        probes.numbers[np.arange(len(values)), np.tile(splits.column[nodes], 2)] = values
        return probes

    def _nodes_to_visit(self) -> np.ndarray:
        """One for each boundary. If there are too many, every column gets its share."""
        splits = self.splits
        nodes = np.flatnonzero(np.isfinite(splits.boundary))
        nodes = self.random.permutation(nodes[np.unique(splits.kind[nodes], return_index=True)[1]])
        return nodes[np.argsort(rank_within(splits.column[nodes]), kind="stable")[:ROUTED]]

    def _steer(self, probes: _Probes, rows: np.ndarray, nodes: np.ndarray, to_left: np.ndarray) -> None:
        """Move a number of each row just as far as it takes to go that way."""
        steerable = np.isfinite(self.splits.boundary[nodes])
        boundary = self.splits.boundary[nodes[steerable]]
        cells = (rows[steerable], self.splits.column[nodes[steerable]])
        leftwards = np.minimum(probes.numbers[cells], boundary)
        rightwards = np.maximum(probes.numbers[cells], _just_above(boundary))
        probes.numbers[cells] = np.where(to_left[steerable], leftwards, rightwards)

    def _with_other_categories(self) -> _Probes:
        tables = self.layout.tables
        count = max((max(RECODED, len(table.codes)) for table in tables.values()), default=0)
        probes = self._unchanged(self.random.integers(len(self.sample), size=count))
        for block, table in tables.items():
            probes.codes[:, block] = self.random.permutation(np.resize(table.codes, count))
        return probes

    def _check_features(self, probes: _Probes, features: np.ndarray, own: np.ndarray) -> None:
        """The programme takes each feature to follow its own column, whatever the other cells of the row are."""
        layout = self.layout
        before = self._unchanged(probes.hosts)
        expected = own.copy()
        for block, table in layout.tables.items():
            changed = np.flatnonzero(probes.codes[:, block] != before.codes[:, block])
            owned = np.flatnonzero(layout.owner == layout.number_count + block)
            entries = (probes.codes[changed, block, None] == table.codes).argmax(1)
            expected[np.ix_(changed, owned)] = table.features[np.ix_(entries, owned)]
        as_expected = not differ(features, expected)[:, ~layout.is_number(layout.owner)].any()
        if not (as_expected and self._keeps_to_boundaries(probes.numbers, features)):
            raise NotExact("its preprocessing of one column depends on the cells of another")

    def _keeps_to_boundaries(self, numbers: np.ndarray, features: np.ndarray) -> bool:
        """Whether each feature is above as many thresholds as its column is above boundaries."""
        cuts = self.splits.cuts
        for feature in np.unique(cuts.feature):
            mine = cuts.feature == feature
            cells = numbers[:, self.layout.owner[feature]]
            filled = ~np.isnan(cells)
            boundaries_below = np.searchsorted(np.sort(cuts.boundary[mine]), cells[filled])
            thresholds_below = np.searchsorted(np.sort(cuts.threshold[mine]), features[filled, feature])
            if not np.array_equal(boundaries_below, thresholds_below):
                return False
        return True


def _just_above(values: np.ndarray) -> np.ndarray:
    return np.nextafter(values, np.inf)


def _parents(trees: Ensemble) -> np.ndarray:
    """Of each node; -1 for a root."""
    inner = np.flatnonzero(~trees.leaf)
    parent = np.full(len(trees.leaf), -1)
    parent[trees.left[inner]] = inner
    parent[trees.right[inner]] = inner
    return parent


def _nearest_visitors(trees: Ensemble, features: np.ndarray, nodes: np.ndarray, parent: np.ndarray) -> np.ndarray:
    """For each node, a row of `features` that passes it, or else the one that follows its path furthest."""
    visitor = trees.visitors(features)
    while (visitor[nodes] < 0).any():
        nodes = np.where(visitor[nodes] < 0, parent[nodes], nodes)
    return visitor[nodes]
