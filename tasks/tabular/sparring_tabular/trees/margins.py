"""A decision in terms of leaves: how much they must add up to for a class to be sure of beating another."""

from dataclasses import dataclass

import numpy as np

from sparring.core.decision import Decision
from sparring_tabular.models.ensemble import Ensemble

SINGLE_SUM = 1.2e-7  # Twice the relative error of one addition in float32: the base is found from such sums too.
DOUBLE_SUM = 1e-9  # Of the greatest sum. It is far more than float64 loses.
SINGLE_PROBABILITY = 2.4e-7  # The relative error of an exponential, a sum and a division in float32.
DOUBLE_PROBABILITY = 1e-13
ROOM = 1e-6  # In log-odds, or in votes, beyond all rounding.
HALF_A_VOTE = 0.5  # Between two whole counts, clear of the solver's tolerance.


@dataclass(frozen=True)
class Margin:
    """A class's lead over a rival is the sum of the leaves' values times `weights`. Above `sure`, the rival loses."""

    weights: np.ndarray
    sure: float


class Margins:
    """Allows for the rounding of the library's own arithmetic.

    Args:
        single_precision: the library adds its leaves, and computes its probabilities, in float32.

    Attributes:
        rounding: the most by which one of the library's raw scores differs from the exact sum.
    """

    def __init__(self, trees: Ensemble, *, single_precision: bool) -> None:
        self.trees = trees
        self.precision = SINGLE_PROBABILITY if single_precision else DOUBLE_PROBABILITY
        largest_leaves = np.maximum.reduceat(np.abs(trees.value), trees.roots)  # [trees, outputs]
        largest_sums = np.abs(trees.base) + largest_leaves.cumsum(0)
        self.rounding = DOUBLE_SUM * float(largest_sums.max())
        if single_precision:  # Each addition errs by a share of the sum so far, and all may err the same way.
            self.rounding += SINGLE_SUM * float((largest_sums * (largest_leaves > 0)).sum(0).max())

    def probability_rounding(self, probabilities: np.ndarray) -> np.ndarray:
        """The most by which the library's may differ from these exact ones. Near 0 and 1 that is very little."""
        return 2 * self.precision + 2 * (self.rounding + ROOM) * np.minimum(probabilities, 1 - probabilities)

    def of(self, decision: Decision, label: int, rival: int, *, whole_votes: bool = False) -> Margin:
        """`whole_votes` says that each leaf in question gives one whole vote, so that even a tie is exact."""
        trees = self.trees
        if trees.outputs == 1:
            weights = np.array([1.0 if label == 1 else -1.0])
        else:
            weights = np.eye(trees.outputs)[label] - np.eye(trees.outputs)[rival]
        if whole_votes:
            return Margin(weights, self._most_losing_votes(decision, label, rival) + HALF_A_VOTE)
        rounding = self.rounding * np.abs(weights).sum() + ROOM
        return Margin(weights, self._needed_lead(decision, label) + rounding - float(weights @ trees.base))

    def _needed_lead(self, decision: Decision, label: int) -> float:
        trees = self.trees
        if trees.outputs > 2:
            return 0.0
        if trees.counts_votes:
            boundary = self._lead_of_second(decision.second_class_boundary * len(trees.roots))
            return float(boundary if label == 1 else -boundary)
        first_is_certain, second_is_certain = decision.logit_band(self.precision)
        return second_is_certain if label == 1 else -first_is_certain

    def _most_losing_votes(self, decision: Decision, label: int, rival: int) -> float:
        if self.trees.outputs > 2:
            return 0.0 if rival < label else -1.0  # The first of the classes that tie is given.
        count = len(self.trees.roots)
        votes = np.arange(count + 1)
        loses = decision.labels(np.column_stack([count - votes, votes]) / count) != label
        leads = self._lead_of_second(votes) * (1 if label == 1 else -1)
        return float(leads[loses].max(initial=-count - 1))

    def _lead_of_second(self, votes: np.ndarray | float) -> np.ndarray:
        """With so many votes for the second of two classes."""
        others = 0 if self.trees.outputs == 1 else len(self.trees.roots) - np.asarray(votes)
        return np.asarray(votes) - others
