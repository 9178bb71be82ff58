"""A whole model like the user's, fitted on a lesson."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import StratifiedKFold

from sparring.core.errors import require
from sparring_tabular.models.ensemble import ModelInputs
from sparring_tabular.refitting.casing import Casing, Core
from sparring_tabular.refitting.inputs import rows_of
from sparring_tabular.refitting.learner import Learner
from sparring_tabular.refitting.lessons import Lesson

FOLDS = 3  # For the scores that a single calibration is fitted on.


@dataclass(frozen=True)
class Refit:
    """Fits the last step anew, and any calibration of it. The steps in front stay as the user fitted them.

    Attributes:
        inputs: the training rows as they are, as the last step gets them.
        labels: their class numbers.
    """

    casing: Casing
    learner: Learner
    inputs: ModelInputs
    labels: np.ndarray
    weights: np.ndarray | None
    seed: int

    @property
    def plain(self) -> Lesson:
        return Lesson(self.inputs, np.arange(len(self.labels)))

    @property
    def targets(self) -> np.ndarray:
        """The labels as the last step knows them."""
        own = getattr(self.casing.last, "classes_", None)
        return self.labels if own is None else np.asarray(own)[self.labels]

    def __call__(self, lesson: Lesson) -> Any:
        return self.casing.around(self._cores(lesson))

    def _last(self, lesson: Lesson) -> Any:
        return self.learner.taught(lesson, self.targets, self.weights)

    def _cores(self, lesson: Lesson) -> list[Core]:
        """A calibration is fitted on rows that nobody has attacked, and that its own member has not seen."""
        calibration = self.casing.calibration
        if calibration is None:
            return [Core(self._last(lesson))]
        members = len(calibration.calibrated_classifiers_)
        count = members if members > 1 else FOLDS
        require(
            np.bincount(self.labels).min() >= 2 * count,
            f"Calibrating the model again needs {2 * count} training rows of each class. Give more rows.",
        )
        folds = list(StratifiedKFold(count, shuffle=True, random_state=self.seed).split(self.labels, self.labels))
        lasts = [self._last(lesson.only(fitted)) for fitted, _ in folds]
        held = [rows for _, rows in folds]
        scores = [_scores(last, rows_of(self.inputs, rows)) for last, rows in zip(lasts, held, strict=True)]
        if members > 1:
            return [Core(last, self._calibrators(*part)) for last, *part in zip(lasts, scores, held, strict=True)]
        return [Core(self._last(lesson), self._calibrators(np.concatenate(scores), np.concatenate(held)))]

    def _calibrators(self, scores: np.ndarray, rows: np.ndarray) -> list[Any]:
        calibration = self.casing.calibration
        assert calibration is not None
        given = _GivenMargins() if hasattr(self.casing.last, "decision_function") else _GivenProbabilities()
        targets = calibration.classes_[self.labels[rows]]
        fitted = CalibratedClassifierCV(FrozenEstimator(given.fit(scores, targets)), method=calibration.method, cv=2)
        return fitted.fit(scores, targets).calibrated_classifiers_[0].calibrators


def _scores(last: Any, inputs: ModelInputs) -> np.ndarray:
    """Those that scikit-learn calibrates, [rows, scores]."""
    respond = last.decision_function if hasattr(last, "decision_function") else last.predict_proba
    return np.asarray(respond(inputs)).reshape(inputs.shape[0], -1)


class _Given(ClassifierMixin, BaseEstimator):
    """A classifier whose inputs are its scores, so that scikit-learn calibrates scores from several fits."""

    def fit(self, X: np.ndarray, y: np.ndarray) -> "_Given":
        self.classes_ = np.unique(y)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.classes_[X.argmax(1) if X.shape[1] > 1 else (X[:, 0] > 0).astype(int)]


class _GivenMargins(_Given):
    def decision_function(self, X: np.ndarray) -> np.ndarray:
        return X[:, 0] if X.shape[1] == 1 else X


class _GivenProbabilities(_Given):
    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return X
