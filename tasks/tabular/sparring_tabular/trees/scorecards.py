"""A linear model behind bins, as trees: for each binned number, a staircase with a leaf for each bin's points."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from sparring_tabular.models.base import Step
from sparring_tabular.models.ensemble import Ensemble, ModelInputs, Tree
from sparring_tabular.models.features import dense
from sparring_tabular.trees.pipelines import Bins, Trace, followed


class Scorecard:
    """The features that come from the bins of moving numbers give way to the bins' own numbers, which only rise."""

    def __init__(self, trace: Trace) -> None:
        self.features_of: dict[Bins, list[int]] = defaultdict(list)
        for feature, source in enumerate(trace.sources):
            if source.bins is not None and trace.moves(source):
                self.features_of[source.bins].append(feature)
        self.replaced = [feature for features in self.features_of.values() for feature in features]
        self._numbering = {bins.step: _numbering(bins.step) for bins in self.features_of}
        self._routes = {bins.step: bins.route for bins in self.features_of}

    def features(self, given: ModelInputs, own: np.ndarray) -> np.ndarray:
        """The model's `own` features for these inputs, with 0 for each that is replaced; and then the bins' numbers."""
        numbers = {
            step: dense(each.transform(followed(self._routes[step], given))) for step, each in self._numbering.items()
        }
        features = np.column_stack([own, *(numbers[bins.step][:, bins.position] for bins in self.features_of)])
        features[:, self.replaced] = 0
        return features

    def as_trees(self, linear: Ensemble, steps: Sequence[Step], row: ModelInputs) -> Ensemble:
        """The same model, for those features. `row` is any one of the model's inputs."""
        assert linear.slopes is not None
        in_each_bin = self._in_each_bin(linear, steps, row)
        trees = []
        for feature, (bins, replaced) in enumerate(self.features_of.items(), len(linear.slopes)):
            count = bins.step.n_bins_[bins.position]
            trees.append(_staircase(feature, in_each_bin[:count, replaced] @ linear.slopes[replaced]))
        slopes = np.vstack([linear.slopes, np.zeros((len(trees), linear.outputs))])
        slopes[self.replaced] = 0
        return Ensemble(trees, linear.features, linear.raw, np.full(len(slopes), np.nan), slopes=slopes)

    def _in_each_bin(self, linear: Ensemble, steps: Sequence[Step], row: ModelInputs) -> np.ndarray:
        """The features, [bins, features], from a copy of the steps whose edges are moved to put the row in each bin."""
        copies: dict[int, Any] = {}
        copied = copy.deepcopy(list(steps), copies)
        features = []
        for number in range(max(bins.step.n_bins_[bins.position] for bins in self.features_of)):
            for bins in self.features_of:
                edges = np.arange(bins.step.n_bins_[bins.position] + 1)
                copies[id(bins.step)].bin_edges_[bins.position] = np.where(edges <= number, -np.inf, np.inf)
            features.append(linear.features(followed(tuple(step.transform for step in copied), row))[0])
        return np.array(features)


def _numbering(step: Any) -> Any:
    """A copy that gives each bin's number."""
    return copy.deepcopy(step).set_params(encode="ordinal").set_output(transform="default")


def _staircase(feature: int, points: np.ndarray) -> Tree:
    """Node 2k asks whether the bin is number k, and node 2k + 1 is that bin's leaf. The last bin needs no question."""
    nodes = np.arange(2 * len(points) - 1)
    is_leaf = (nodes % 2 == 1) | (nodes == nodes[-1])
    return Tree(
        feature=np.full(len(nodes), feature),
        threshold=nodes // 2 + 0.5,
        left=np.where(is_leaf, -1, nodes + 1),
        right=nodes + 2,
        missing_left=np.ones(len(nodes), bool),
        value=points[nodes // 2],
        left_codes={},
    )
