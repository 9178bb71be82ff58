"""A table model that was trained elsewhere, as a classifier of rows."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from sparring.core.batches import Batch
from sparring.core.errors import UsageError, first_line, require
from sparring.evaluation.classifier import Inputs, ProbabilityClassifier, checked_probabilities
from sparring.files.names import find_column, simplified
from sparring_tabular.data.frames import FrameWriter


def library_of(model: Any) -> set[str]:
    """The packages that its class comes from, so that none has to be imported to ask."""
    return {kind.__module__.partition(".")[0] for kind in type(model).__mro__}


class ForeignModel:
    """Anything with `predict_proba`, a booster of XGBoost or LightGBM, or a function from a frame to probabilities.

    Args:
        frame: rows that it will be given. A model that knows its columns' names gets those, in its own order.
        as_array: the user gave an array, so the model gets arrays.
    """

    def __init__(self, model: Any, frame: pd.DataFrame, *, as_array: bool = False) -> None:
        self.model, booster = model, type(model).__name__ == "Booster"
        require(
            booster or hasattr(model, "predict_proba") or (callable(model) and "torch" not in library_of(model)),
            f"A {type(model).__name__} has no predict_proba. Give a fitted classifier that has, or a function from a "
            "DataFrame to probabilities. For scores alone, wrap it in CalibratedClassifierCV.",
        )
        self.names = _own_columns(model)
        counted = getattr(model, "n_features_in_", None)
        if self.names is None or as_array:
            self.columns, expected = list(frame.columns), counted if self.names is None else len(self.names)
            require(
                expected in (None, frame.shape[1]),
                f"The model takes {expected} columns by their position, and the table has {frame.shape[1]}: "
                f"{', '.join(frame.columns[:40])}. Leave out the others (--ignore), and keep the order of training.",
            )
        else:
            lacking = [name for name in self.names if simplified(name) not in {*map(simplified, frame.columns)}]
            require(
                not lacking,
                f"The model takes the column(s) {', '.join(map(repr, lacking[:10]))}, which the table lacks. It has: "
                f"{', '.join(frame.columns[:40])}. Add or rename them.",
            )
            self.columns = [find_column(name, frame.columns) for name in self.names]
        numeric = all(dtype.kind in "biuf" for dtype in frame.dtypes)
        self.as_array = self.names is None and (as_array or (numeric and isinstance(model, BaseEstimator)))

    def given(self, frame: pd.DataFrame) -> Any:
        """What the model itself is called with."""
        if self.as_array:
            return frame.to_numpy()
        return frame if self.names is None else frame[self.columns].set_axis(self.names, axis=1)

    def __call__(self, frame: pd.DataFrame, classes: int | None = None) -> np.ndarray:
        model, rows = self.model, self.given(frame)
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # Each would come a thousand times.
                if type(model).__name__ == "Booster":
                    answer = model.inplace_predict(rows) if "xgboost" in library_of(model) else model.predict(rows)
                else:
                    answer = getattr(model, "predict_proba", model)(rows)
        except UsageError:
            raise
        except NotFittedError as error:
            raise UsageError(f"The {type(model).__name__} is not fitted. Call its fit first.") from error
        except Exception as error:  # It is the user's code.
            raise UsageError(
                f"The model fails on these rows, or on rows that the threat model allows ({first_line(error)}). Check "
                "that the columns, their types and their categories are those of training."
            ) from error
        return checked_probabilities(answer, len(frame), classes)


def _own_columns(model: Any) -> list[str] | None:
    if type(model).__name__ == "Booster":
        names = model.feature_names if "xgboost" in library_of(model) else model.feature_name()
    else:
        names = getattr(model, "feature_names_in_", None)
    return None if names is None or str(names[0]) == "Column_0" else [str(name) for name in names]


class FrameClassifier(ProbabilityClassifier):
    """Scores a batch by writing its cells into a frame, and asking the model itself."""

    def __init__(
        self, model: ForeignModel, frame_of: Callable[[Batch], pd.DataFrame], writer: FrameWriter | None = None
    ) -> None:
        self.model, self.frame_of, self.writer = model, frame_of, writer

    def probabilities(self, batch: Batch) -> np.ndarray:
        return self.model(self.frame_of(batch), len(self.classes or ()) or None)

    def raw(self, batch: Batch) -> Any:
        return super().raw(batch) if self.writer is None else self.writer.as_given(batch)

    def read(self, raw: Any, batch: Batch) -> Inputs:
        assert self.writer is not None
        return self.writer.read(raw, batch)
