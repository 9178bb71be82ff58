"""A column of labels as class names and numbers."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sparring.core.errors import UsageError, require
from sparring.files.names import find_column, folded, simplified
from sparring.files.reading import Note
from sparring.files.spelling import label_names

MAX_CLASSES = 1000
NO_LABEL = ("", "?", "na", "n/a", "#n/a", "<na>", "nan", "null")  # As R, pandas, spreadsheets and databases write it.
MINUS_ONE = "-1"  # No label, to the Hugging Face Hub and to scikit-learn's semi-supervised models.
RARE_SHARE = 0.05
UNLABELLED = "unlabelled_rows"
USUAL_NAMES = ("label", "labels", "target", "class", "y")


def label_column(frame: pd.DataFrame, name: str | None, note: Note) -> str:
    if name is not None:
        return find_column(name, frame.columns, "label column")
    usual = [column for wanted in USUAL_NAMES for column in frame.columns if simplified(column) == wanted]
    chosen = usual[0] if usual else frame.columns[-1]
    note(f"The label is the column {chosen!r}; --label picks another.")
    return chosen


def labelled_rows(
    frame: pd.DataFrame, column: str, note: Note, classes: Sequence[str] = (), *, training: bool = False
) -> tuple[pd.DataFrame, pd.Series]:
    """The rows that have a label, and their labels.

    Args:
        classes: a model's, which are labels whatever they look like.
        training: whether these rows, where there are no `classes` yet, decide a new model's.
    """
    names = label_names(frame[column])
    marks = {*NO_LABEL} - {*map(folded, classes)}
    gaps = [name for name in names.unique() if name.casefold() in marks]
    if (classes or training) and MINUS_ONE not in classes:
        counts = names.value_counts().drop(gaps)
        if _minus_one_stands_apart(counts):
            if classes or _minus_one_is_a_gap(counts):
                gaps.append(MINUS_ONE)
            else:
                note("The label -1 is read as a class, since it is common. If it means no label, empty those cells.")
    missing = names.isin(gaps)
    if not missing.any():
        return frame, names
    require(not missing.all(), f"The label column {column!r} is empty. Name the right one with --label.")
    words = [name for name in gaps if len(name) > 1]
    note(
        f"Left out {missing.sum():,} row(s) with no {column!r}, the first being row {missing.idxmax()}."
        + (f" {words[0]!r} is read as a missing label; if it is a class, give it another name." if words else "")
    )
    labels = names[~missing]
    labels.attrs[UNLABELLED] = np.flatnonzero(missing).astype(np.int64).tobytes()  # pandas copies and compares these.
    return frame[~missing], labels


def data_rows(labels: pd.Series) -> np.ndarray:
    """For the labels that `labelled_rows` gave: each one's row from 0, among those with a label and those without."""
    unlabelled = np.frombuffer(labels.attrs.get(UNLABELLED, b""), np.int64)
    return np.delete(np.arange(len(labels) + len(unlabelled)), unlabelled)


def _minus_one_stands_apart(counts: pd.Series) -> bool:
    """Whether -1 is there, and the other labels are complete without it: words, or the numbers from 0."""
    others = {*counts.index} - {MINUS_ONE}
    if MINUS_ONE not in counts.index or len(others) < 2:
        return False
    return others == {str(number) for number in range(len(others))} or not any(map(_has_digit, others))


def _minus_one_is_a_gap(counts: pd.Series) -> bool:
    """-1, 0 and 1 are also the usual codes of a sentiment. So beside numbers, -1 marks no label only if it is rare."""
    if "0" not in counts.index:
        return True
    return bool(counts[MINUS_ONE] < max(RARE_SHARE * counts.sum(), counts.drop(MINUS_ONE).min() / 3))


def _has_digit(name: str) -> bool:
    return any(map(str.isdigit, name))


def classes_in(names: pd.Series, note: Note, *, least: int = 2) -> list[str]:
    """The class names: in numerical order if they are numbers, and otherwise alphabetical."""
    spellings: dict[str, str] = {}
    counts = names.value_counts()
    numbers = pd.to_numeric(counts.index.str.replace(",", "."), errors="coerce")
    are_numbers = not numbers.isna().any()
    is_regression = are_numbers and (numbers % 1 != 0).any() and len(counts) > 10
    require(
        not is_regression,
        f"The label {names.name!r} holds numbers such as {counts.index[0]}, as in regression. Only classification is "
        "supported: name a column of classes with --label.",
    )
    require(
        len(counts) <= min(MAX_CLASSES, max(20, len(names) / 2)),
        f"The label {names.name!r} has {len(counts):,} different values in {len(names):,} rows; the limit is "
        f"{MAX_CLASSES:,} classes, with two rows each on average. Name a column of classes with --label.",
    )
    for name in counts.index:
        if (usual := spellings.setdefault(folded(name), name)) != name:
            note(f"The label {name!r} is read as {usual!r}.")
    classes = list(spellings.values())
    require(
        len(classes) >= least,
        f"The label {names.name!r} is always {classes[0]!r}. A classifier needs two classes. Rows with an empty label "
        "are left out: if those are the other class, write its name in them.",
    )
    if not are_numbers:
        return sorted(classes, key=folded)
    return sorted(classes, key=lambda name: float(name.replace(",", ".")))


def class_numbers_of(names: pd.Series, classes: Sequence[str]) -> Tensor:
    known = {folded(name): number for number, name in enumerate(classes)}
    codes, values = pd.factorize(names)
    for code, value in enumerate(values):
        if folded(value) not in known:
            raise UsageError(
                f"Row {names.index[codes == code][0]} has the label {value!r}, which is none of the training data's "
                f"classes ({', '.join(classes[:20])}). Mend it or leave the row out."
            )
    return torch.tensor([known[folded(value)] for value in values])[torch.from_numpy(codes.copy())]
