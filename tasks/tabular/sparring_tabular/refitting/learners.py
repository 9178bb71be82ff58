"""Which learner fits a model's last step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from sparring.core.errors import UsageError, require
from sparring_tabular.models.base import TreeModel
from sparring_tabular.models.ensemble import ModelInputs
from sparring_tabular.models.libraries import model_of
from sparring_tabular.refitting.boosters import catboost_learner, lightgbm_learner, xgboost_learner
from sparring_tabular.refitting.learner import Hyperparameters, Learner, with_changes
from sparring_tabular.refitting.linear import LINEAR, LinearLearner

BOOSTERS: dict[str, Callable[[TreeModel, Hyperparameters], Learner]] = {
    "xgboost": xgboost_learner,
    "lightgbm": lightgbm_learner,
    "catboost": catboost_learner,
}
WHAT_CAN = (
    "sparring harden takes XGBoost, LightGBM and CatBoost, and scikit-learn's trees, forests, gradient boosting and "
    "linear models: alone, or in a pipeline, a calibration, a search or a threshold. To train a robust model of "
    "another kind on the same rows: sparring train tabular --model xgboost --method at, or --model mlp."
)


@dataclass(frozen=True)
class Stated:
    """The hyperparameters that the user states: by the library's names, and by the flags of `sparring train`."""

    by_name: Hyperparameters
    trees: int | None = None
    depth: int | None = None
    shrinkage: float | None = None

    def changes(self, last: Any) -> Hyperparameters:
        package = type(last).__module__.partition(".")[0]
        names = {"trees": "n_estimators", "depth": "max_depth", "shrinkage": "learning_rate"}
        if package == "catboost":
            names |= {"trees": "iterations", "depth": "depth"}
        elif type(last).__name__.startswith("HistGradient"):
            names["trees"] = "max_iter"
        flagged = {name: getattr(self, flag) for flag, name in names.items() if getattr(self, flag) is not None}
        return flagged | dict(self.by_name)


def learner_for(last: Any, stated: Stated) -> Learner:
    """Raises a `UsageError` that names what can be hardened, if this cannot."""
    changes = stated.changes(last)
    if type(last) in LINEAR:
        return LinearLearner(with_changes(clone(last), changes))
    model = model_of(last)
    if not isinstance(model, TreeModel):
        raise cannot_harden(last)
    package = type(last).__module__.partition(".")[0]
    require(package in model.packages, f"{type(last).__name__} is a class of your own. {WHAT_CAN}")
    if package in BOOSTERS:
        return BOOSTERS[package](model, changes)
    template = type(model)(with_changes(model.unfitted(), changes))
    if getattr(last, "is_categorical_", None) is not None:
        return _WithCategories(template, categorical=np.flatnonzero(last.is_categorical_).tolist())
    return Learner(template)


@dataclass(frozen=True)
class _WithCategories(Learner):
    """scikit-learn's boosting predicts from categories of any dtype, and in fitting may tell them by their dtype."""

    categorical: Sequence[int] = ()

    def fit(
        self, inputs: ModelInputs, targets: np.ndarray, weights: np.ndarray | None, constraints: np.ndarray | None
    ) -> Any:
        if isinstance(inputs, pd.DataFrame):
            inputs = inputs.astype(dict.fromkeys(inputs.columns[list(self.categorical)], "category"))
        return super().fit(inputs, targets, weights, constraints)


def cannot_harden(served: object) -> UsageError:
    kind = "An ONNX graph" if "onnx" in type(served).__module__ else f"A {type(served).__name__}"
    return UsageError(f"{kind} cannot be hardened as it is. {WHAT_CAN}")
