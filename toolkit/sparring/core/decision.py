"""How a model's scores become a class. Attacks, verifiers, `predict` and exports all ask the same `Decision`.

>>> decision = Decision(("ham", "spam")).at(0.9)
>>> decision.labels(np.array([[0.2, 0.8], [0.05, 0.95]]))
array([0, 1])
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from sparring.core.errors import require

LEAST_PROBABILITY = 1e-300
ROUNDING = 1e-5  # How far an example's log-odds may differ from one batch to another, as a share of 1 + their size.
CLEARLY_RARER = 0.45  # The share of the examples below which the first of two classes is taken as the positive one.


@dataclass(frozen=True)
class Threshold:
    """The class `on` is given when its own probability is above `value`; or equal to it, if `inclusive`."""

    value: float
    on: int
    inclusive: bool = False


@dataclass(frozen=True)
class Decision:
    """The rule from scores to a class, and the class that the figures are about.

    Attributes:
        classes: the names of the model's outputs. Empty where they have none.
        positive: with two classes, the one whose recall is reported. It changes no answer.
        threshold: with two classes. None takes the likeliest class, and the first of those that tie.
        by_predict: the model's `predict` follows no threshold on its scores, as an SVC's may not. The scores then
            only guide an attack, and `predict` says what is broken. Nothing can be proved from the scores.
    """

    classes: Sequence[str] = ()
    positive: int = 1
    threshold: Threshold | None = None
    by_predict: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "classes", tuple(self.classes))
        if self.threshold is not None:
            self.require_two_classes()

    def require_two_classes(self) -> None:
        require(
            len(self.classes) in (0, 2),
            f"A threshold or a false-positive rate needs two classes, and there are {len(self.classes)}. Drop it.",
        )

    def named(self, classes: Sequence[str]) -> Self:
        """The same answers, under these names."""
        return replace(self, classes=classes)

    def about(self, attacked: int | None) -> Self:
        """The same answers, with the attacked class, if there is one, as the positive class."""
        return self if attacked is None else replace(self, positive=attacked)

    def at(self, threshold: float | None) -> Self:
        """With a user's threshold, which the positive class's probability must exceed. None changes nothing."""
        if threshold is None:
            return self
        return replace(self, threshold=Threshold(float(threshold), on=self.positive), by_predict=False)

    def at_rate(self, rate: float, negatives: ArrayLike) -> Self:
        """With the lowest threshold that flags at most this share of the negatives, in whatever batch they come.

        Args:
            negatives: the probabilities, [examples, 2], of examples that are not of the positive class.
        """
        self.require_two_classes()
        chances = np.sort(np.asarray(negatives, float)[:, self.positive])[::-1]
        require(
            len(chances), "A false-positive rate needs examples of the negative class. Add some, or give a threshold."
        )
        unflagged = min(max(float(chances[allowed_false_positives(rate, len(chances))]), 0.0), 1.0)
        room = ROUNDING * (1 + abs(log_odds(unflagged))) * unflagged * (1 - unflagged)
        return self.at(unflagged + room)

    def checked_against(self, probabilities: ArrayLike, predicted: ArrayLike) -> Self:
        """This decision, if it gives the class numbers that a model's `predict` gave; or else one by `predict`."""
        if self.by_predict or np.array_equal(self.labels(probabilities), np.asarray(predicted)):
            return self
        return replace(self, threshold=None, by_predict=True)

    def labels(self, probabilities: ArrayLike) -> np.ndarray:
        """Class numbers, from probabilities of shape [examples, classes]."""
        self._require_rule()
        chances = np.asarray(probabilities, float)
        threshold = self.threshold
        if threshold is None:
            return chances.argmax(1)
        own = chances[:, threshold.on]
        passes = own >= threshold.value if threshold.inclusive else own > threshold.value
        return np.where(passes, threshold.on, 1 - threshold.on)

    @property
    def positive_threshold(self) -> float:
        """The positive class's probability at the boundary, to show or to export. Decide with `labels`."""
        return self._probability_at_boundary(self.positive)

    @property
    def stated_threshold(self) -> float | None:
        """`positive_threshold`, or None where there is no threshold."""
        return None if self.threshold is None else self.positive_threshold

    @property
    def tie_winner(self) -> int:
        """Which of two classes is given exactly on the boundary."""
        self._require_rule()
        threshold = self.threshold
        if threshold is None:
            return 0
        return threshold.on if threshold.inclusive else 1 - threshold.on

    @property
    def boundary(self) -> float:
        """The logit difference z₁ − z₀ above which the second class is given, in exact arithmetic."""
        self._require_rule()
        threshold = self.threshold
        if threshold is None:
            return 0.0
        return log_odds(threshold.value) if threshold.on == 1 else -log_odds(threshold.value)

    def logit_band(self, precision: float) -> tuple[float, float]:
        """Below the first z₁ − z₀ the first class is certain, and above the second the second. Either may be infinite.

        Between them, the rounding of the model's probabilities decides.

        Args:
            precision: the relative error of the second class's probability, such as 2.4e-7 in float32. The first
                class's may be computed as 1 − p, so it has that error in absolute terms.
        """
        self._require_rule()
        threshold = self.threshold or Threshold(0.5, on=1)
        if threshold.on == 1:
            error = precision * threshold.value + float(np.finfo(np.float32).tiny)
            return _exact_log_odds(threshold.value - error), _exact_log_odds(threshold.value + error)
        return -_exact_log_odds(threshold.value + precision), -_exact_log_odds(threshold.value - precision)

    @property
    def second_class_boundary(self) -> float:
        """The second class's probability at the boundary, for models whose scores are shares of votes."""
        self._require_rule()
        return self._probability_at_boundary(1)

    def _probability_at_boundary(self, label: int) -> float:
        threshold = self.threshold
        if threshold is None:
            return 0.5
        return threshold.value if threshold.on == label else 1 - threshold.value

    def _require_rule(self) -> None:
        if self.by_predict:
            raise ValueError("This model's predict follows no threshold on its scores, so only it can give a class.")


def positive_class(attacked: int | None, labels: ArrayLike) -> int:
    """For a model fitted on these labels: the attacked class, or else the second, unless the first is clearly rarer.

    A fitted model keeps its own positive class, or else the second, until another is attacked: see `Decision.about`.
    """
    if attacked is not None:
        return attacked
    return 0 if (np.asarray(labels) == 0).mean() < CLEARLY_RARER else 1


def allowed_false_positives(rate: float, negatives: int) -> int:
    """The most that a false-positive rate allows. The factor keeps 0.29 × 100 from rounding down to 28."""
    return int(rate * negatives * (1 + 1e-12))


def log_odds(probability: float) -> float:
    """Finite also at 0 and 1."""
    return math.log(max(probability, LEAST_PROBABILITY)) - math.log(max(1 - probability, LEAST_PROBABILITY))


def _exact_log_odds(probability: float) -> float:
    if probability <= 0:
        return -math.inf
    return math.inf if probability >= 1 else log_odds(probability)
