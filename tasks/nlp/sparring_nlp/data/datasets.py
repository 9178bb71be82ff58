"""GLUE, AdvGLUE, Hub data sets and users' files, all as columns of text with class numbers."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from sparring.core.errors import UsageError, require, unknown
from sparring.files.cells import read_cells
from sparring.files.labels import class_numbers_of, classes_in, label_column, labelled_rows
from sparring.files.names import find_column, simplified
from sparring.files.reading import Note, Readings
from sparring.files.sources import downloading, hub_split, local_copy
from sparring.runs.parts.splits import own_test_rows
from sparring.storage.writing import read_json
from sparring_nlp.settings import TextSettings

_ENTAILMENT = ["entailment", "not_entailment"]
GLUE = {  # The text columns and the classes.
    "cola": (["sentence"], ["unacceptable", "acceptable"]),
    "sst2": (["sentence"], ["negative", "positive"]),
    "mrpc": (["sentence1", "sentence2"], ["not_equivalent", "equivalent"]),
    "rte": (["sentence1", "sentence2"], _ENTAILMENT),
    "qnli": (["question", "sentence"], _ENTAILMENT),
    "qqp": (["question1", "question2"], ["not_duplicate", "duplicate"]),
    "mnli": (["premise", "hypothesis"], ["entailment", "neutral", "contradiction"]),
}
ADVGLUE = {"sst2": ["sst2"], "qqp": ["qqp"], "qnli": ["qnli"], "rte": ["rte"], "mnli": ["mnli", "mnli-mm"]}
FILE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")


@dataclass(frozen=True)
class Texts:
    columns: list[list[str]]
    labels: Tensor

    def only(self, rows: Tensor) -> "Texts":
        return Texts([[column[row] for row in rows.tolist()] for column in self.columns], self.labels[rows])


@dataclass(frozen=True)
class TextData:
    train: Texts
    tests: dict[str, Texts]
    classes: list[str]
    columns: list[str]
    label: str


def open_data(settings: TextSettings, note: Note, readings: Readings | None = None, *, whole: bool = False) -> TextData:
    """GLUE's test labels are secret, so its validation sets serve as test sets, as in every paper.

    Args:
        whole: data with no test split is all test data, and may be of one class.
    """
    readings = readings or Readings()
    if settings.data in GLUE:
        (columns, classes), label = GLUE[settings.data], "label"
        splits = ["validation_matched", "validation_mismatched"] if settings.data == "mnli" else ["validation"]
        tests = {
            split: _from_arrow(hub_split("nyu-mll/glue", settings.data, split, f"glue/{settings.data}"), columns)
            for split in ("train", *splits)
        }
        train = tests.pop("train")
    else:
        frames, named = _frames(settings, note, readings)
        first = frames.pop("train")
        label = label_column(first, settings.label, note)
        columns = [find_column(name, first.columns, "text column") for name in settings.text]
        columns = columns or _guess_columns(first.drop(columns=label), note)
        require(label not in columns, f"The column {label!r} cannot be both the text and the label. Give --label.")
        first, names = labelled_rows(first, label, note, readings.classes, training=not whole)
        classes = named.get(label) or classes_in(names, note, least=1 if whole else 2)
        train = _from_frame(first, columns, label, classes, note)
        tests = {name: _from_frame(frame, columns, label, classes, note) for name, frame in frames.items()}
    if settings.test_data is not None:
        tests = {"test": open_test(settings, columns, label, classes, note, readings)}
    elif whole:
        tests = tests or {"test": train}
    elif not tests:
        train, tests["test"] = map(train.only, own_test_rows(train.labels, settings))
    return TextData(train, tests, classes, columns, label)


def open_test(
    settings: TextSettings, columns: list[str], label: str, classes: list[str], note: Note, readings: Readings
) -> Texts:
    """The file that --test-data names."""
    path = Path(str(settings.test_data))
    frame = read_cells(path, settings, note, [*columns, label], readings.of("test_data"))
    return _from_frame(frame, columns, label, classes, note, numbered=settings.data in GLUE)


def texts_in(frame: pd.DataFrame, columns: list[str], note: Note) -> list[list[str]]:
    found = [frame[find_column(name, frame.columns, "text column")] for name in columns]
    texts = [["" if pd.isna(cell) is True else str(cell).strip() for cell in cells.tolist()] for cells in found]
    require(any(map(any, texts)), f"The text column {columns[0]!r} is empty. Check the file, and --text.")
    if empty := sum(not text for column in texts for text in column):
        note(f"{empty:,} cell(s) of text are empty, and are read as the empty text.")
    return texts


def advglue(task: str) -> dict[str, Texts]:
    """The development sets of AdvGLUE (Wang, Xu et al., 2021) that belong to a GLUE task."""
    names, copy = ADVGLUE.get(task, []), local_copy("advglue", "dev.json")
    if copy is None or not names:
        configs = {name: "adv_" + name.replace("-mm", "_mismatched") for name in names}
        tables = {
            name: hub_split("AI-Secure/adv_glue", config, "validation", "advglue") for name, config in configs.items()
        }
    else:
        import pyarrow as pa

        content = read_json(copy, *names)
        tables = {name: pa.Table.from_pylist(content[name]) for name in names}
    return {name: _from_arrow(table, GLUE[task][0]) for name, table in tables.items()}


def _from_arrow(table: Any, columns: list[str]) -> Texts:
    return Texts([table[name].to_pylist() for name in columns], torch.tensor(table["label"].to_pylist()))


def _from_frame(
    frame: pd.DataFrame, columns: list[str], label: str, classes: list[str], note: Note, numbered: bool = False
) -> Texts:
    frame, names = labelled_rows(frame, find_column(label, frame.columns, "label column"), note, classes)
    if numbered:
        names = names.replace({str(number): name for number, name in enumerate(classes)})
    return Texts(texts_in(frame, columns, note), class_numbers_of(names, classes))


def _guess_columns(frame: pd.DataFrame, note: Note) -> list[str]:
    require(frame.shape[1] > 0, "The data has only one column. It needs one of text, and one of labels.")
    columns = [name for name in frame if simplified(name) == "text"] or list(frame.columns)
    if len(columns) > 1:
        columns = [name for name in columns if frame[name].head(200).astype(str).str.count(" ").mean() >= 2]
    require(
        len(columns) == 1,
        f"Name the column of text with --text. The columns are: {', '.join(map(str, frame.columns))}.",
    )
    note(f"The text is the column {columns[0]!r}; --text picks another.")
    return columns


def _frames(
    settings: TextSettings, note: Note, readings: Readings
) -> tuple[dict[str, pd.DataFrame], dict[str, list[str]]]:
    """The splits, and the class names of each column whose source gives them."""
    path = Path(settings.data)
    if path.exists() or path.suffix.lower() in FILE_SUFFIXES or settings.data.startswith((".", "/")):
        expected = [*settings.text, settings.label] if settings.text and settings.label else []
        return {"train": read_cells(path, settings, note, expected, readings.of("data"))}, {}
    if not re.fullmatch(r"[\w.-]+/[\w.-]+(:[\w.-]+)?", settings.data):
        raise UsageError(
            f"{unknown('text data set or file', settings.data, GLUE)} A Hub data set is written owner/name."
        )
    import datasets

    repository, _, config = settings.data.partition(":")
    with downloading(settings.data, "the Hugging Face Hub", "it; or save it as a file, and give --data that"):
        splits = datasets.load_dataset(repository, config or None)
    require("train" in splits, f"{settings.data} has no train split, only {', '.join(splits)}.")
    named = {
        name: kind.names for name, kind in splits["train"].features.items() if isinstance(kind, datasets.ClassLabel)
    }
    frames = {"train": _with_names(splits["train"].to_pandas(), named)}
    for split in ("test", "validation"):
        if split in splits:
            frame = _with_names(splits[split].to_pandas(), named)
            if not any(frame[name].isna().all() for name in named):  # Secret labels are -1.
                return frames | {split: frame}, named
    return frames, named


def _with_names(frame: pd.DataFrame, named: dict[str, list[str]]) -> pd.DataFrame:
    return frame.assign(**{column: frame[column].map(dict(enumerate(names))) for column, names in named.items()})
