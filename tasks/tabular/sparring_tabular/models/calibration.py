"""scikit-learn's calibration: the mean over some members, each a model whose score is turned into a probability."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.utils.validation import check_is_fitted

from sparring_tabular.formulas import Span
from sparring_tabular.models.base import TableModel, overridden
from sparring_tabular.models.ensemble import NotExact
from sparring_tabular.models.libraries import model_of
from sparring_tabular.models.sklearn import PACKAGES, Committee

LAST_DIGITS = 16  # By how many a sigmoid or a softmax may be off.


class Calibration:
    """From a member's response to the second of two classes' probability. It never falls, but for rounding.

    Args:
        fitted: one of `calibrated_classifiers_`.

    Attributes:
        reads_scores: the response is the member's `decision_function`. Otherwise it is its second probability.
    """

    def __init__(self, fitted: Any) -> None:
        if len(fitted.classes) != 2:
            raise NotExact("it calibrates more than two classes, each on its own")
        self.method = fitted.method
        (self.calibrator,) = fitted.calibrators
        self.reads_scores = hasattr(fitted.estimator, "decision_function")
        if self.method == "sigmoid" and self.calibrator.a_ > 0:
            raise NotExact("its calibration turns its scores around")
        if self.method == "isotonic" and not self.calibrator.increasing_:
            raise NotExact("its calibration turns its scores around")
        if self.method not in ("sigmoid", "isotonic", "temperature"):
            raise NotExact(f"its calibration is by {self.method}, which is not read")

    def bounds(self, responses: Span, precision: type[np.floating]) -> Span:
        """No response from `responses.low` up gives less than the low end, nor any up to `high` more than the high.

        Args:
            precision: in which the member gives its responses.
        """
        if self.method == "isotonic":
            return Span(self._least_from(responses.low), self._most_up_to(responses.high))
        chances = np.array([self._smooth(ends.astype(float)) for ends in responses])
        sizes = chances * (1 - np.log(chances + 1e-300))  # The error of an exponential grows with its argument.
        if self.method == "temperature":  # The first class's probability is rounded on its own.
            sizes += 1
        errors = LAST_DIGITS * float(np.finfo(precision).eps) * sizes
        return Span(chances[0] - errors[0], chances[1] + errors[1])

    def _smooth(self, responses: np.ndarray) -> np.ndarray:
        if self.method == "sigmoid":
            return self.calibrator.predict(responses)
        if self.reads_scores:
            return self.calibrator.predict(responses)[:, 1]
        return self.calibrator.predict(np.column_stack([1 - responses, responses]))[:, 1]

    @cached_property
    def _joints(self) -> np.ndarray:
        """The isotonic curve's knots and their neighbours, in order.

        A straight piece never falls, and a plateau is exact. But a piece may end a last digit beside the next one.
        """
        knots = self.calibrator.X_thresholds_
        return np.unique([np.nextafter(knots, -np.inf), knots, np.nextafter(knots, np.inf)])

    def _least_from(self, responses: np.ndarray) -> np.ndarray:
        rounded = responses.astype(self._joints.dtype)  # As the calibrator rounds them, which keeps their order.
        onwards = np.minimum.accumulate(self.calibrator.predict(self._joints)[::-1])[::-1]
        later = np.append(onwards, np.inf)[np.searchsorted(self._joints, rounded)]
        return np.minimum(self.calibrator.predict(rounded), later)

    def _most_up_to(self, responses: np.ndarray) -> np.ndarray:
        rounded = responses.astype(self._joints.dtype)
        so_far = np.maximum.accumulate(self.calibrator.predict(self._joints))
        earlier = np.append(-np.inf, so_far)[np.searchsorted(self._joints, rounded, "right")]
        return np.maximum(self.calibrator.predict(rounded), earlier)


@dataclass(frozen=True)
class Member:
    """`model` is called with what the calibrated model is, and may have steps of its own."""

    model: TableModel
    fitted: Any

    @property
    def calibration(self) -> Calibration:
        """Raises `NotExact` unless it rises with one score."""
        return Calibration(self.fitted)


class Calibrated(Committee):
    """It is its own `last`, as its answers are not those of any member."""

    @classmethod
    def takes(cls, served: object) -> bool:
        return isinstance(served, CalibratedClassifierCV)

    @property
    def members(self) -> list[Member]:
        check_is_fitted(self.served)
        return [Member(model_of(each.estimator), each) for each in self.served.calibrated_classifiers_]

    @property
    def is_plain(self) -> bool:
        """Whether its answers are the mean of its members', as scikit-learn defines them."""
        return overridden(self.served, PACKAGES) is None

    @property
    def _members(self) -> list[TableModel]:
        return [member.model for member in self.members]
