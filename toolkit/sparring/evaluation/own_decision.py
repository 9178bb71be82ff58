"""The decision that a scikit-learn model, or one with its interface, takes in its own `predict`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sparring.core.decision import Decision, Threshold
from sparring.core.errors import UsageError, first_line

# A `predict` that is defined in one of these gives the likeliest class. Any other may not, so it is asked each time:
# an attack ends beside the boundary, where the two can differ though they agree on every clean example.
LIKELIEST_CLASS = (
    "sklearn.calibration",
    "sklearn.discriminant_analysis",
    "sklearn.ensemble._bagging",
    "sklearn.ensemble._forest",
    "sklearn.ensemble._gb",
    "sklearn.ensemble._hist_gradient_boosting",
    "sklearn.ensemble._voting",
    "sklearn.linear_model",
    "sklearn.naive_bayes",
    "sklearn.neural_network",
    "sklearn.tree",
    "lightgbm.sklearn",
    "xgboost.sklearn",
)


def own_decision(model: Any, classes: Sequence[str], inputs: Any) -> Decision:
    """What `model.predict` decides, ties included. A model without one, such as a function, gives the likeliest class.

    It finds the threshold of a `FixedThresholdClassifier` or a `TunedThresholdClassifierCV`, also inside pipelines
    and searches. Sparring's own estimators state theirs, as `decision_`.

    Args:
        classes: the names of the model's outputs.
        inputs: some examples, as the model is called with them. The answer is checked against `predict` on these.
    """
    stated = getattr(model, "decision_", None)
    if isinstance(stated, Decision):
        return stated.named(classes)
    predicted = _class_numbers(model, _predict(model, inputs), classes) if hasattr(model, "predict") else None
    if predicted is None:
        return Decision(classes)
    decider = deciding_step(model)
    if not hasattr(model, "predict_proba"):
        follows_scores = _defined_in(decider).startswith("sklearn.linear_model")
        if follows_scores or not hasattr(model, "decision_function"):
            return Decision(classes)
        return Decision(classes, _positive_of(decider), by_predict=True)
    probabilities = np.asarray(model.predict_proba(inputs))
    if probabilities.shape != (len(predicted), len(classes)):
        return Decision(classes, by_predict=True)
    return _declared(decider, classes, probabilities.dtype).checked_against(probabilities, predicted)


def predicted_classes(model: Any, inputs: Any, classes: Sequence[str]) -> np.ndarray:
    """`model.predict` as class numbers, for `Classifier.predicted`."""
    numbers = _class_numbers(model, _predict(model, inputs), classes)
    if numbers is None:
        raise UsageError(f"The model's predict gave something other than its classes: {', '.join(classes[:10])}.")
    return numbers


def deciding_step(model: Any) -> Any:
    """The estimator to which pipelines, searches and frozen models hand `predict`."""
    source = _defined_in(model)
    if source in ("sklearn.pipeline", "imblearn.pipeline"):
        return deciding_step(model.steps[-1][1])
    if source.startswith("sklearn.model_selection._search"):
        return deciding_step(model.best_estimator_)
    if type(model).__module__.startswith("sklearn.frozen"):
        return deciding_step(model.estimator)
    if source == "sklearn.ensemble._stacking":
        return deciding_step(model.final_estimator_)
    return model


def _declared(decider: Any, classes: Sequence[str], dtype: np.dtype) -> Decision:
    source = _defined_in(decider)
    stated = getattr(decider, "decision_", None)
    if isinstance(stated, Decision):
        return stated.named(classes)
    if _has_threshold(decider):
        return _thresholded(decider, classes, dtype)
    if source == "sklearn.ensemble._gb" and len(classes) == 2:  # It alone gives a tie to the second class.
        return Decision(classes, threshold=Threshold(0.5, on=1, inclusive=True))
    return Decision(classes, by_predict=not source.startswith(LIKELIEST_CLASS))


def _thresholded(decider: Any, classes: Sequence[str], dtype: np.dtype) -> Decision:
    positive = _positive_of(decider)
    if decider.response_method == "decision_function":
        return Decision(classes, positive, by_predict=True)
    value = decider.best_threshold_ if hasattr(decider, "best_threshold_") else decider.threshold
    value = 0.5 if isinstance(value, str) else value
    # NumPy compares float32 probabilities with a Python float in float32.
    compared = float(np.result_type(dtype, value).type(value))
    return Decision(classes, positive, Threshold(compared, on=positive, inclusive=True))


def _has_threshold(decider: Any) -> bool:
    return _defined_in(decider) == "sklearn.model_selection._classification_threshold"


def _positive_of(decider: Any) -> int:
    if not _has_threshold(decider):
        return 1
    is_tuned = hasattr(decider, "best_threshold_")
    label = decider._curve_scorer._get_pos_label() if is_tuned else decider.pos_label
    return 1 if label is None else list(decider.classes_).index(label)


def _defined_in(model: Any) -> str:
    """The module whose `predict` the model uses, so that a subclass with its own is not taken for its base."""
    if "predict" in getattr(model, "__dict__", ()):
        return ""
    return next((kind.__module__ for kind in type(model).__mro__ if "predict" in vars(kind)), "")


def _predict(model: Any, inputs: Any) -> np.ndarray | None:
    """None for a model whose `predict` gives its scores, as a booster's does."""
    if not any(hasattr(model, name) for name in ("predict_proba", "decision_function")):
        return None
    try:
        return np.asarray(model.predict(inputs))
    except UsageError:
        raise
    except Exception as error:  # It is the user's code.
        raise UsageError(
            f"The model's predict fails ({first_line(error)}), and it says what the model decides. Mend it, or give "
            "the model's predict_proba as the model, with a threshold."
        ) from error


def _class_numbers(model: Any, answers: np.ndarray | None, classes: Sequence[str]) -> np.ndarray | None:
    """None unless there is one answer for each example, and each is a class."""
    if answers is None or answers.ndim == 0 or answers.size != len(answers):
        return None
    own = getattr(model, "classes_", None)
    numbers: dict[object, int] = {name: number for number, name in enumerate(classes)}
    numbers |= {label: number for number, label in enumerate(range(len(classes)) if own is None else own)}
    found = np.array([numbers.get(answer, -1) for answer in answers.ravel().tolist()], dtype=np.int64)
    return None if (found < 0).any() else found
