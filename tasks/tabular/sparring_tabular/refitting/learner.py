"""What fits the last step of a model anew."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sparring.core.errors import unknown
from sparring_tabular.models.base import TreeModel
from sparring_tabular.models.ensemble import ModelInputs
from sparring_tabular.refitting.lessons import Lesson

Hyperparameters = Mapping[str, Any]


@dataclass(frozen=True)
class Learner:
    """Fits clones of a tree ensemble that has scikit-learn's interface.

    Attributes:
        template: has the hyperparameters. It need not be fitted.
        arguments: for the library's `fit`.
        remarks: what the user should know about the hyperparameters.
    """

    template: Any
    arguments: Mapping[str, object] = field(default_factory=dict)
    remarks: Sequence[str] = ()

    def constraints(self, inputs: ModelInputs) -> np.ndarray | None:
        """The user's own monotone constraints: 1, -1 or 0 for each feature. None if it takes none."""
        return self._trees.monotone_constraints(inputs)

    def fit(
        self, inputs: ModelInputs, targets: np.ndarray, weights: np.ndarray | None, constraints: np.ndarray | None
    ) -> Any:
        """A new model. With `constraints` of None, it keeps the user's own."""
        estimator = self._trees.unfitted() if constraints is None else self._trees.with_monotone(constraints)
        estimator.fit(inputs, targets, **self.arguments, **weighted(weights))
        return estimator

    def taught(self, lesson: Lesson, targets: np.ndarray, weights: np.ndarray | None) -> Any:
        """`fit`, from the targets and the weights of the training rows that the lesson has versions of."""
        return self.fit(lesson.inputs, targets[lesson.rows], lesson.weights(weights), lesson.constraints)

    def scorer(self, fitted: Any) -> Any:
        """A model with probabilities, by which a search finds the worst rows for a fitted one."""
        return fitted

    @property
    def _trees(self) -> TreeModel:
        return self.template


def weighted(weights: np.ndarray | None) -> dict[str, np.ndarray]:
    return {} if weights is None else {"sample_weight": weights}


def with_changes(estimator: Any, changes: Hyperparameters, further: Sequence[str] = ()) -> Any:
    """An unfitted estimator, with the user's changes. Some libraries would take a misspelt name."""
    known = [*estimator.get_params(), *further]
    for name in changes:
        if name not in known:
            raise unknown(f"hyperparameter of {type(estimator).__name__}", name, known)
    return estimator.set_params(**changes)


def listed(hyperparameters: Hyperparameters) -> str:
    return ", ".join(f"{name}={value}" for name, value in hyperparameters.items())
