"""The named tables, and users' files, as a frame of features beside a column of label names."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from sparring.core.errors import UsageError, first_line, require, unknown
from sparring.files.cells import read_cells
from sparring.files.labels import label_column, labelled_rows
from sparring.files.layout import FileLayout
from sparring.files.names import find_column
from sparring.files.reading import Note, Reading, Readings
from sparring.files.sources import downloading, local_copy
from sparring_tabular.data.frames import numbers_as_trained
from sparring_tabular.data.number_formats import typed
from sparring_tabular.schema import Schema
from sparring_tabular.settings import TableSettings

ADULT_COLUMNS = [
    "age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation", "relationship", "race",
    "sex", "capital-gain", "capital-loss", "hours-per-week", "native-country", "income",
]  # fmt: skip
ADULT_TRAINING_ROWS = 32_561
Labelled = tuple[pd.DataFrame, pd.Series]


class Label(NamedTuple):
    """The training table's column of labels."""

    name: str
    position: int


class NamedTable(NamedTuple):
    """`test` is None where the data set has no test rows of its own."""

    frame: pd.DataFrame
    test: pd.DataFrame | None
    label: str


def open_data(
    settings: TableSettings, note: Note, readings: Readings | None = None
) -> tuple[Labelled, Labelled | None]:
    """The training table, and the test table if the data set has its own."""
    if settings.data in NAMED:
        frame, test, label = NAMED[settings.data]()
        require(settings.label in (None, label), f"The label of {settings.data} is {label!r}: drop --label.")
        return _labelled(frame, label, note), None if test is None else _labelled(test, label, note)
    path = data_file(settings)
    training = readings is not None
    readings = readings or Readings()
    reading = readings.of("data")
    frame = read_cells(path, settings, note, [settings.label] if settings.label else [], reading)
    label = label_column(frame, settings.label, note)
    features, labels = _labelled(frame, label, note, readings.classes, training=training)
    features.attrs["label_position"] = frame.columns.get_loc(labels.name)
    del frame
    for name in (*settings.ignore, *settings.categorical):
        find_column(name, features.columns)
    text = [*settings.ignore, *settings.categorical]
    return (typed(features, settings.decimal, note, text=text, reading=reading), labels), None


def data_file(settings: TableSettings) -> Path:
    """For data that is not named. A bare word that is no file is taken for a misspelt name."""
    path = Path(settings.data)
    if not path.exists() and not path.suffix and path.name == settings.data:
        raise unknown("table or file", settings.data, NAMED)
    return path


def read_like(
    schema: Schema,
    label: Label,
    path: Path,
    layout: FileLayout,
    note: Note,
    *,
    labelled: bool,
    reading: Reading | None = None,
    classes: Sequence[str] = (),
) -> Labelled:
    """A file with the training table's columns, typed as they were there. Unless `labelled`, the labels are empty."""
    reading = reading or Reading()
    frame = read_cells(path, layout, note, schema.columns, reading)
    if reading.header is False:
        names = list(schema.columns)
        if frame.shape[1] != len(names) or labelled:
            names.insert(label.position, label.name)
        require(
            frame.shape[1] == len(names),
            f"{path} has no header and {frame.shape[1]} columns, where the training table has {len(names)} with its "
            "label. Add a header.",
        )
        frame.columns = names
        note(f"{path.name}: its columns are taken to be in the order of the training table.")
    labels = pd.Series()
    if labelled:
        frame, labels = _labelled(frame, find_column(label.name, frame.columns, "label column"), note, classes)
    return numbers_as_trained(frame, schema, note, layout.decimal, reading), labels


def _labelled(
    frame: pd.DataFrame, label: str, note: Note, classes: Sequence[str] = (), *, training: bool = False
) -> Labelled:
    frame, labels = labelled_rows(frame, label, note, classes, training=training)
    return frame.drop(columns=label).rename(columns=str), labels


def _local(folder: Path, name: str, columns: Sequence[str], **options: object) -> pd.DataFrame:
    require((folder / name).is_file(), f"{folder / name} is missing. Add it, or remove {folder}.")
    try:
        return pd.read_csv(folder / name, **options)[list(columns)]
    except (ValueError, KeyError) as error:
        raise UsageError(f"{folder / name} is not the public file of that name ({first_line(error)}).") from error


def _from_openml(number: int, name: str, layout: str) -> pd.DataFrame:
    from sklearn.datasets import fetch_openml

    with downloading(name, "OpenML", layout):
        return fetch_openml(data_id=number, as_frame=True, n_retries=1).frame


def _adult() -> NamedTable:
    if folder := local_copy("adult"):
        options = {"names": ADULT_COLUMNS, "skipinitialspace": True, "comment": "|"}
        return NamedTable(
            _local(folder, "adult.data", ADULT_COLUMNS, **options),
            _local(folder, "adult.test", ADULT_COLUMNS, **options),
            "income",
        )
    frame = _from_openml(1590, "adult", "adult/adult.data and adult/adult.test").rename(columns={"class": "income"})
    # OpenML joins UCI's two files. The training file's first row shows where that file begins.
    start = int(((frame["age"] == 39) & (frame["fnlwgt"] == 77516)).to_numpy().argmax())
    training = frame.index[start : start + ADULT_TRAINING_ROWS]
    return NamedTable(frame.loc[training, ADULT_COLUMNS], frame.drop(training)[ADULT_COLUMNS], "income")


def _fraud() -> NamedTable:
    """Without `Time`, which OpenML treats as a row number and leaves out."""
    columns = [*(f"V{number}" for number in range(1, 29)), "Amount", "Class"]
    folder = local_copy("fraud")
    frame = (
        _local(folder, "creditcard.csv", columns)
        if folder
        else _from_openml(1597, "fraud", "fraud/creditcard.csv")[columns]
    )
    return NamedTable(frame.assign(Class=frame["Class"].astype(str).str.strip("'")), None, "Class")


def _breast_cancer() -> NamedTable:
    from sklearn.datasets import load_breast_cancer

    bunch = load_breast_cancer(as_frame=True)
    return NamedTable(bunch.data.assign(diagnosis=bunch.target_names[bunch.target]), None, "diagnosis")


NAMED = {"adult": _adult, "fraud": _fraud, "breast-cancer": _breast_cancer}
