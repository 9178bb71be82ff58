"""A decision in terms of leaves: how much they must add up to for a class to be sure of beating another."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from sparring.core.decision import Decision
from sparring_tabular.formulas import Span
from sparring_tabular.models.calibration import Calibration
from sparring_tabular.models.ensemble import Ensemble

SINGLE_SUM = 1.2e-7  # Twice the relative error of one addition in float32: the base is found from such sums too.
DOUBLE_SUM = 1e-9  # Of the greatest sum. It is far more than float64 loses.
SINGLE_PROBABILITY = 2.4e-7  # The relative error of an exponential, a sum and a division in float32.
DOUBLE_PROBABILITY = 1e-13
MEAN_ROUNDING = 1e-14  # Of the mean of some calibrated probabilities.
ROOM = 1e-6  # In log-odds, or in votes, beyond all rounding.
HALF_A_VOTE = 0.5  # Between two whole counts, clear of the solver's tolerance.
STEPS = 200  # Between two leads, in each of
ROUNDS = 5  # these, when the lead at which a calibrated model changes its answer is looked for.


@dataclass(frozen=True)
class Margin:
    """A class's lead over a rival is the sum of the leaves' values times `weights`. Above `sure`, the rival loses."""

    weights: np.ndarray
    sure: float


class Margins:
    """Allows for the rounding of the library's own arithmetic.

    Args:
        single_precision: the library adds its leaves, and computes its probabilities, in float32.
        largest_features: the size that each can have, for a model with linear terms.
        calibration: makes the served probability of two classes from the raw score.

    Attributes:
        rounding: the most by which one of the library's raw scores differs from the exact sum.
    """

    def __init__(
        self,
        trees: Ensemble,
        *,
        single_precision: bool,
        largest_features: np.ndarray | None = None,
        calibration: Calibration | None = None,
    ) -> None:
        self.trees = trees
        self.calibration = calibration
        self.response_type = np.float32 if single_precision else np.float64
        self._calibrated_leads: dict[tuple[Decision, int], float] = {}
        self.precision = SINGLE_PROBABILITY if single_precision else DOUBLE_PROBABILITY
        largest_leaves = np.maximum.reduceat(np.abs(trees.value), trees.roots)  # [trees, outputs]
        largest_sums = np.abs(trees.base) + largest_leaves.cumsum(0)
        terms = 0
        if trees.slopes is not None:
            assert largest_features is not None
            largest_sums += largest_features @ np.abs(trees.slopes)
            terms = int(trees.slopes.any(1).sum()) + 1
        self.largest = float(largest_sums.max())
        self.rounding = DOUBLE_SUM * self.largest
        if single_precision:  # Each addition errs by a share of the sum so far, and all may err the same way.
            self.rounding += SINGLE_SUM * (
                float((largest_sums * (largest_leaves > 0)).sum(0).max()) + terms * self.largest
            )

    def probability_rounding(self, probabilities: np.ndarray) -> np.ndarray:
        """The most by which the library's may differ from these exact ones. Near 0 and 1 that is very little."""
        return 2 * self.precision + 2 * (self.rounding + ROOM) * np.minimum(probabilities, 1 - probabilities)

    def weights(self, label: int, rival: int) -> np.ndarray:
        """Of the raw scores, in a class's lead over a rival."""
        outputs = self.trees.outputs
        if outputs == 1:
            return np.array([1.0 if label == 1 else -1.0])
        return np.eye(outputs)[label] - np.eye(outputs)[rival]

    def calibrated(self, leads: np.ndarray) -> Span:
        """Bounds on the second class's probability: the low one holds from each of its leads up, the other down."""
        assert self.calibration is not None
        trees = self.trees
        rounding = self.rounding * trees.outputs + ROOM
        ends = np.array([leads - rounding, leads + rounding])
        if self.calibration.reads_scores:
            responses = ends / trees.steepness
        elif trees.counts_votes:
            responses = ends / len(trees.roots)
        else:
            responses = (expit(ends) * (1 + self.precision * np.array([[-1], [1]]))).clip(0, 1)
        return self.calibration.bounds(Span(*responses), self.response_type)

    def of(self, decision: Decision, label: int, rival: int, *, whole_votes: bool = False) -> Margin:
        """`whole_votes` says that each leaf in question gives one whole vote, so that even a tie is exact."""
        trees = self.trees
        weights = self.weights(label, rival)
        if whole_votes:
            return Margin(weights, self._most_losing_votes(decision, label, rival) + HALF_A_VOTE)
        if self.calibration is not None:
            return Margin(weights, self._calibrated_lead(decision, label) - float(weights @ trees.base))
        rounding = self.rounding * np.abs(weights).sum() + ROOM
        return Margin(weights, self._needed_lead(decision, label) + rounding - float(weights @ trees.base))

    def _calibrated_lead(self, decision: Decision, label: int) -> float:
        """From which the label is sure to be given. A plateau of the calibration falls wholly on one side of it."""
        if (decision, label) not in self._calibrated_leads:
            sure = 2 * self.largest + 1  # No lead is as great.
            doubtful = -sure
            for _ in range(ROUNDS):
                leads = np.linspace(doubtful, sure, STEPS + 1)
                second = self.calibrated(leads).low if label == 1 else self.calibrated(-leads).high
                last_loss = np.flatnonzero(_labels(decision, second[:-1]) != label).max(initial=0)
                doubtful = leads[last_loss]
                sure = leads[last_loss + 1]
            self._calibrated_leads[decision, label] = float(sure)
        return self._calibrated_leads[decision, label]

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
        if self.calibration is None:
            loses = decision.labels(np.column_stack([count - votes, votes]) / count) != label
        else:
            second = self.calibration.bounds(Span(votes / count, votes / count), self.response_type)
            loses = _labels(decision, second.low if label == 1 else second.high) != label
        leads = self._lead_of_second(votes) * (1 if label == 1 else -1)
        return float(leads[loses].max(initial=-count - 1))

    def _lead_of_second(self, votes: np.ndarray | float) -> np.ndarray:
        """With so many votes for the second of two classes."""
        others = 0 if self.trees.outputs == 1 else len(self.trees.roots) - np.asarray(votes)
        return np.asarray(votes) - others


def _labels(decision: Decision, second: np.ndarray) -> np.ndarray:
    """From the second class's calibrated probabilities."""
    return decision.labels(np.column_stack([1 - second, second]))
