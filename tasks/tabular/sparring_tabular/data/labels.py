"""Labels as scikit-learn's users give them, as class names and numbers."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from torch import Tensor

from sparring.core.errors import require
from sparring.files.labels import label_names


def names_of(classes: Any) -> list[str]:
    return list(label_names(pd.Series(list(classes))))


def label_numbers(y: Any, classes: list[str], frame: pd.DataFrame) -> Tensor:
    names = label_names(pd.Series(column_or_1d(y)))
    check_consistent_length(frame, names)
    if {*classes} == {"0", "1"} or {*classes} == {"False", "True"}:  # To Python these are the same.
        names = names.replace(dict(zip(("0", "1", "False", "True"), sorted(classes) * 2, strict=True)))
    labels = torch.tensor(pd.Index(classes).get_indexer(names))
    require(
        labels.min() >= 0,
        f"y holds {names[int(labels.argmin())]!r}, which is not among the model's classes: {classes[:20]}.",
    )
    return labels


def balanced_weights(labels: Tensor, classes: int) -> Tensor:
    return len(labels) / (classes * labels.bincount(minlength=classes).clamp(min=1))


def class_labels(y: Any, frame: pd.DataFrame, owner: str) -> tuple[np.ndarray, np.ndarray]:
    """For `fit`: the classes, and each row's class number."""
    require(y is not None, f"{owner} requires y to be passed, but the target y is None.")
    y = column_or_1d(y, warn=True)
    check_consistent_length(frame, y)
    require(not pd.isna(y).any(), "y contains NaN. Leave out the rows that have no label.")
    y = pd.Series(y).infer_objects().to_numpy() if y.dtype == object else y
    check_classification_targets(y)
    classes, numbers = np.unique(y, return_inverse=True)
    require(len(classes) > 1, f"y has one class only, {classes[0]!r}. A classifier needs two or more.")
    return classes, numbers
