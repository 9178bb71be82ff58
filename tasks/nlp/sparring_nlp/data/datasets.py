"""GLUE, Hub data sets and users' files, all as columns of text with class numbers."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from sparring.core.errors import UsageError, require, unknown
from sparring.files.cells import read_cells
from sparring.files.labels import classes_in, data_rows, label_column, labelled_rows
from sparring.files.names import find_column
from sparring.files.reading import Note, Reading, Readings
from sparring.files.sources import downloading
from sparring.runs.parts.splits import own_test_rows
from sparring_nlp.data.files import Columns, guessed_text_column, labelled_texts, reading_of
from sparring_nlp.data.glue import GLUE, glue_split
from sparring_nlp.data.texts import Texts
from sparring_nlp.settings import TextSettings

FILE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")


@dataclass(frozen=True)
class TextData:
    train: Texts
    tests: dict[str, Texts]
    columns: Columns


class _Frames(NamedTuple):
    """`class_names` has those of each column whose source gives them."""

    train: pd.DataFrame
    tests: dict[str, pd.DataFrame]
    class_names: dict[str, list[str]]


def open_data(settings: TextSettings, note: Note, readings: Readings | None = None, *, whole: bool = False) -> TextData:
    """What --data and --test-data name.

    Args:
        whole: data with no test split is all test data, and may be of one class.
    """
    readings = readings or Readings()
    data = _glue(settings.data) if settings.data in GLUE else _from_frames(settings, note, readings, whole)
    if settings.test_data is not None:
        return replace(data, tests={"test": open_test(settings, data.columns, note, readings)})
    if data.tests:
        return data
    if whole:
        return replace(data, tests={"test": data.train})
    kept, held = own_test_rows(data.train.labels, settings)
    return replace(data, train=data.train.only(kept), tests={"test": data.train.only(held)})


def open_test(
    settings: TextSettings, columns: Columns, note: Note, readings: Readings, role: str = "test_data"
) -> Texts:
    """The file that --test-data names, or the setting `role`."""
    reading = reading_of(readings, role)
    frame = read_cells(Path(getattr(settings, role)), settings, note, [*columns.text, columns.label], reading)
    return labelled_texts(frame, columns, reading, note, numbered=settings.data in GLUE)


def _glue(name: str) -> TextData:
    task = GLUE[name]
    train = glue_split(name, "train")
    tests = {split: glue_split(name, split) for split in task.tests}
    return TextData(train, tests, Columns(task.columns, "label", task.classes))


def _from_frames(settings: TextSettings, note: Note, readings: Readings, whole: bool) -> TextData:
    reading = reading_of(readings, "data")
    frames = _frames(settings, note, reading)
    label = label_column(frames.train, settings.label, note)
    text = [find_column(name, frames.train.columns, "text column") for name in settings.text]
    text = text or [guessed_text_column(frames.train.drop(columns=label), note)]
    require(label not in text, f"The column {label!r} cannot be both the text and the label. Give --label.")
    labelled, names = labelled_rows(frames.train, label, note, readings.classes, training=not whole)
    classes = frames.class_names.get(label) or classes_in(names, note, least=1 if whole else 2)
    columns = Columns(text, label, classes)
    train = labelled_texts(labelled, columns, reading, note)
    assert train.source is not None
    train = replace(train, source=replace(train.source, rows=data_rows(names)))
    tests = {name: labelled_texts(frame, columns, reading, note) for name, frame in frames.tests.items()}
    return TextData(train, tests, columns)


def _frames(settings: TextSettings, note: Note, reading: Reading) -> _Frames:
    path = Path(settings.data)
    if path.exists() or path.suffix.lower() in FILE_SUFFIXES or settings.data.startswith((".", "/")):
        expected = [*settings.text, settings.label] if settings.text and settings.label else []
        return _Frames(read_cells(path, settings, note, expected, reading), {}, {})
    if not re.fullmatch(r"[\w.-]+/[\w.-]+(:[\w.-]+)?", settings.data):
        raise UsageError(
            f"{unknown('text data set or file', settings.data, GLUE)} A Hub data set is written owner/name."
        )
    return _from_hub(settings.data)


def _from_hub(name: str) -> _Frames:
    """Its test split, or where the labels of that are secret, its validation split."""
    import datasets

    repository, _, config = name.partition(":")
    with downloading(name, "the Hugging Face Hub", "it; or save it as a file, and give --data that"):
        splits = datasets.load_dataset(repository, config or None)
    require("train" in splits, f"{name} has no train split, only {', '.join(splits)}.")
    features = splits["train"].features
    class_names = {column: kind.names for column, kind in features.items() if isinstance(kind, datasets.ClassLabel)}

    def with_names(split: str) -> pd.DataFrame:
        frame = splits[split].to_pandas()
        named = {column: frame[column].map(dict(enumerate(names))) for column, names in class_names.items()}
        return frame.assign(**named)

    for split in (split for split in ("test", "validation") if split in splits):
        frame = with_names(split)
        is_secret = any(frame[column].isna().all() for column in class_names)  # Secret labels are -1.
        if not is_secret:
            return _Frames(with_names("train"), {split: frame}, class_names)
    return _Frames(with_names("train"), {}, class_names)
