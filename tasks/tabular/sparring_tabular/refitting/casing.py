"""What lies around a model's last step: pipelines, searches, thresholds and a calibration. All of it is kept."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline

from sparring.core.errors import require
from sparring_tabular.models.base import Step, overridden
from sparring_tabular.models.sklearn import PACKAGES, THRESHOLDS, acting
from sparring_tabular.refitting.learners import WHAT_CAN


class Core(NamedTuple):
    """A fitted last step, with the calibrators of its scores if the model is calibrated."""

    last: Any
    calibrators: list[Any] | None = None


@dataclass
class Casing:
    """A fitted model, taken apart.

    Attributes:
        steps: the fitted transformers on the way to `last`. Of a calibration with several members, the first one's.
        samplers: the steps that only act in fitting.
    """

    served: Any
    last: Any = None
    steps: list[Step] = field(default_factory=list)
    samplers: list[Any] = field(default_factory=list)
    calibration: CalibratedClassifierCV | None = None

    def __post_init__(self) -> None:
        self.last = self.served
        while (inner := _inner(self.last)) is not None:
            outer = self.last
            changed = overridden(outer, PACKAGES)
            require(changed is None, f"{type(outer).__name__} has a {changed} of its own. {WHAT_CAN}")
            if isinstance(outer, Pipeline):
                own = [step for _, step in outer.steps[:-1]]
                self.steps += acting(own)
                self.samplers += [step for step in own if hasattr(step, "fit_resample")]
            if isinstance(outer, CalibratedClassifierCV):
                require(self.calibration is None, f"This model is calibrated twice. {WHAT_CAN}")
                self.calibration = outer
            self.last = inner

    def around(self, cores: Sequence[Core]) -> Any:
        """A model like the user's, which stays as it is. There is one core, or one for each member of a calibration."""
        return _rebuilt(self.served, cores)


def cores_of(served: Any) -> list[Core]:
    """The inverse of `Casing.around`."""
    casing = Casing(served)
    if casing.calibration is None:
        return [Core(casing.last)]
    return [Core(Casing(each.estimator).last, each.calibrators) for each in casing.calibration.calibrated_classifiers_]


def _inner(model: Any) -> Any:
    if isinstance(model, FrozenEstimator):
        return model.estimator
    if isinstance(model, Pipeline):
        return model.steps[-1][1]
    if isinstance(model, BaseSearchCV):
        return model.best_estimator_
    if isinstance(model, THRESHOLDS):
        return vars(model).get("estimator_", model.estimator)
    if isinstance(model, CalibratedClassifierCV):
        return model.calibrated_classifiers_[0].estimator
    return None


def _rebuilt(model: Any, cores: Sequence[Core]) -> Any:
    inner = _inner(model)
    if inner is None:
        return cores[0].last
    if isinstance(model, FrozenEstimator):
        return FrozenEstimator(_rebuilt(inner, cores))
    outer = copy.copy(model)
    if isinstance(model, Pipeline):
        outer.steps = [*model.steps[:-1], (model.steps[-1][0], _rebuilt(inner, cores))]
    elif isinstance(model, BaseSearchCV):
        outer.best_estimator_ = _rebuilt(inner, cores)
    elif isinstance(model, CalibratedClassifierCV):
        outer.calibrated_classifiers_ = [_member(model.calibrated_classifiers_[0], core) for core in cores]
    else:
        outer.estimator_ = _rebuilt(inner, cores)
    if isinstance(vars(model).get("estimator"), FrozenEstimator):  # The old model must not stay behind in it.
        outer.estimator = _rebuilt(model.estimator, cores)
    return outer


def _member(like: Any, core: Core) -> Any:
    member = copy.copy(like)
    member.estimator = _rebuilt(like.estimator, [core])
    member.calibrators = core.calibrators
    return member
